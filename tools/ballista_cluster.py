"""A scheduler and two executors on loopback, and a comparison of their answers with one machine's."""

import io
import math
import os
import re
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import pyarrow as pa

LOCAL, BALLISTA = "datafusion-pinot", "datafusion-pinot-ballista"

Arguments = Sequence[str | Path]


def s3_settings() -> dict[str, str]:
    """An explicit endpoint and static keys keep any credential chain from looking elsewhere. Needs `with-s3`."""
    return {
        "AWS_ENDPOINT_URL": os.environ["TEST_S3_ENDPOINT"],
        "AWS_ACCESS_KEY_ID": "test-id",
        "AWS_SECRET_ACCESS_KEY": "test-secret",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    }


@dataclass
class Cluster:
    folder: Path
    url: str = ""
    executors: list[subprocess.Popen[bytes]] = field(default_factory=list)
    servers: list[subprocess.Popen[bytes]] = field(default_factory=list)

    def start(self, *arguments: str | Path) -> str:
        """Starts a server, and gives the address that it prints."""
        log = self.folder / f"server-{len(self.servers)}.log"
        with log.open("w") as errors:
            self.servers.append(subprocess.Popen([BALLISTA, *arguments, "--port", "0"], stderr=errors))
        while not (found := re.search(r" at (\S+)\n", log.read_text())):
            try:
                self.servers[-1].wait(0.02)
                raise RuntimeError(log.read_text())
            except subprocess.TimeoutExpired:
                pass
        return found[1]

    def command(self, verb: str, *arguments: str | Path) -> list[str | Path]:
        return [BALLISTA, verb, "--scheduler", self.url, *arguments]

    def metrics(self, arguments: Arguments, sql: str) -> dict[str, str]:
        """What `EXPLAIN ANALYZE` reports of the tasks."""
        plan = run(self.command("query", *arguments, f"EXPLAIN ANALYZE {sql}", "--format", "csv")).decode()
        (line,) = re.findall(r"BallistaExec: .*metrics=\[(.*)\]", plan)
        return dict(metric.split("=", 1) for metric in line.split(", "))

    def differences(self, arguments: Arguments, statements: Sequence[str], *own: str) -> list[str]:
        """The statements whose rows are not the local ones. `own` has the flags for the cluster alone."""
        local = answers([LOCAL, "query", *arguments], statements)
        remote = answers(self.command("query", *arguments, *own), statements)
        return [sql for sql, *both in zip(statements, local, remote, strict=True) if not agree(sql, *both)]


@contextmanager
def running(folder: Path, *executor_flags: str) -> Iterator[Cluster]:
    cluster = Cluster(folder)
    try:
        cluster.url = cluster.start("scheduler", "--executor-timeout", "6")
        for name in "ab":
            own: Arguments = ["--cache-dir", folder / f"cache-{name}", "--work-dir", folder]
            cluster.start("executor", "--scheduler", cluster.url, *own, *executor_flags)
        cluster.executors = cluster.servers[1:]
        yield cluster
    finally:
        for server in cluster.servers:
            server.kill()
            server.wait()


def run(command: Arguments, script: str = "") -> bytes:
    done = subprocess.run(command, input=script.encode(), capture_output=True, timeout=300)
    if done.returncode:
        raise RuntimeError(done.stderr.decode())
    return done.stdout


def answers(command: Arguments, statements: Sequence[str]) -> list[pa.Table]:
    output = io.BytesIO(run([*command, "--format", "arrow"], ";\n".join(statements)))
    return [pa.ipc.open_stream(output).read_all() for _ in statements]


def rows(table: pa.Table) -> list[list[object]]:
    """Python's datetime cannot hold every timestamp."""
    as_numbers = {pa.timestamp("ms", "UTC"): pa.int64(), pa.list_(pa.timestamp("ms", "UTC")): pa.list_(pa.int64())}
    columns = (column.cast(as_numbers.get(column.type, column.type)).to_pylist() for column in table.columns)
    return [list(row) for row in zip(*columns, strict=True)]


def same(left: object, right: object) -> bool:
    """Sums of floats depend on their order."""
    if isinstance(left, list) and isinstance(right, list):
        return len(left) == len(right) and all(map(same, left, right))
    if isinstance(left, float) and isinstance(right, float):
        return math.isclose(left, right, rel_tol=1e-9, abs_tol=1e-12) or (math.isnan(left) and math.isnan(right))
    return left == right


def agree(sql: str, local: pa.Table, remote: pa.Table) -> bool:
    both = [rows(local), rows(remote)]
    if "ORDER BY" not in sql.upper():
        for side in both:
            side.sort(key=lambda row: [f"{value:.6e}" if isinstance(value, float) else repr(value) for value in row])
    return bool(local.column_names == remote.column_names) and same(*both)
