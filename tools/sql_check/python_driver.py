"""Speaks the protocol of `driver.rs` for the Python module, in a process whose crash the check survives."""

import functools
import json
import sys

import datafusion_pinot
import pyarrow as pa


@functools.cache
def database(partitions: int, memory_limit: int | None) -> datafusion_pinot.Database:
    location, *configs = sys.argv[1:]
    connected = datafusion_pinot.connect(location, config=configs, memory_limit=memory_limit)
    connected.sql(f"SET datafusion.execution.target_partitions = {partitions}")
    return connected


def answer(sql: str, partitions: int, memory_limit: int | None) -> tuple[str, bytes]:
    try:
        rows = database(partitions, memory_limit).sql(sql).to_arrow()
    except datafusion_pinot.Error as error:
        return "panic" if "panic" in str(error) else "error", str(error).encode()
    except BaseException as error:
        # PyO3 raises a panic as a BaseException.
        return "panic", repr(error).encode()
    stream = pa.BufferOutputStream()
    with pa.ipc.new_stream(stream, rows.schema) as writer:
        writer.write_table(rows)
    return "rows", stream.getvalue().to_pybytes()


if __name__ == "__main__":
    for line in sys.stdin:
        request = json.loads(line)
        kind, body = answer(request["sql"], request["settings"]["partitions"], request["settings"]["memory_limit"])
        sys.stdout.buffer.write(f"{kind} {len(body)}\n".encode() + body)
        sys.stdout.buffer.flush()
