"""Time one workload on Pinot, DuckDB, DataFusion and our CLI in one run, and check that their answers agree.

workload.py describes a workload's folder. Times are warm medians. A Parquet peer gets its best time for each query
over two layouts: DuckDB's default, and one with indexes.
"""

import argparse
import json
import math
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path

import datafusion
import duckdb
import pyarrow as pa
from workload import Workload

PEERS = ["pinot", "duckdb-parquet", "datafusion-parquet"]
OURS = {"ours": [], "ours --no-rules": ["--no-rules"]}
TURNS = 10

Rows = list[list[object]]
Result = tuple[float, Rows]
# None where the engine sits the query out.
Results = list[Result | None]


def as_rows(table: pa.Table) -> Rows:
    return [list(row) for row in zip(*(column.to_pylist() for column in table.columns), strict=True)]


def timed(run: Callable[[str], pa.Table], sql: str | None, seconds: float) -> Result | None:
    if sql is None:
        return None
    answer, end = run(sql), time.perf_counter() + seconds / 2
    times: list[float] = []
    while len(times) < 5 or time.perf_counter() < end:
        start = time.perf_counter()
        run(sql)
        times.append((time.perf_counter() - start) * 1000)
    return statistics.median(times), as_rows(answer)


def run_pinot(work: Workload, seconds: float) -> Results:
    """Pinot's single-stage engine reads one table at a time."""
    results: dict[str | None, Result] = {}
    queries = [query.sql_for("pinot") for query in work.queries]
    for table in work.tables():
        if own := [sql for sql in queries if sql and re.search(rf"\bFROM {table}\b", sql)]:
            with tempfile.NamedTemporaryFile("w", suffix=".sql") as script:
                print(*own, sep="\n", file=script, flush=True)
                replies = map(json.loads, work.judge("query", table, script.name, seconds * 4).splitlines())
            results |= {reply["sql"]: (reply["ms"], reply["rows"]) for reply in replies}
    return [results[sql] if sql else None for sql in queries]


def run_duckdb(work: Workload, seconds: float, folder: Path, kind: str) -> Results:
    db = duckdb.connect()
    db.sql("SET parquet_metadata_cache = true")
    for table in work.tables():
        db.sql(f"CREATE {kind} {table} AS FROM '{folder / table}/part-*.parquet'")
    return [timed(lambda sql: db.sql(sql).to_arrow_table(), query.sql_for("duckdb"), seconds) for query in work.queries]


def run_datafusion(work: Workload, seconds: float, folder: Path, row_filters: str) -> Results:
    config = datafusion.SessionConfig().set("datafusion.execution.parquet.pushdown_filters", row_filters)
    context = datafusion.SessionContext(config)
    for table in work.tables():
        context.sql(f"CREATE EXTERNAL TABLE {table} STORED AS PARQUET LOCATION '{folder / table}/'")
    return [timed(lambda sql: context.sql(sql).to_arrow_table(), query.sql, seconds) for query in work.queries]


def fastest(runs: list[Results]) -> Results:
    return [
        min(filter(None, results), key=lambda result: result[0], default=None) for results in zip(*runs, strict=True)
    ]


def cli_command(work: Workload, binary: str, flags: list[str]) -> list[str]:
    return [binary, "query", str(work.server), "--dialect", work.dialect, *flags]


def median_ms(command: list[str], sql: str, repeats: int) -> float:
    with tempfile.NamedTemporaryFile("w", suffix=".sql") as script:
        script.write(f"{sql};\n" * (repeats + 1))
        script.flush()
        options = ["--file", script.name, "--format", "ndjson", "--timing"]
        start = time.perf_counter()
        log = subprocess.run(command + options, capture_output=True, text=True, check=True).stderr
        wall_ms = (time.perf_counter() - start) * 1000
    times = [float(ms) for ms in re.findall(r"^Time: ([\d.]+) ms", log, re.MULTILINE)]
    if len(times) != repeats + 1 or wall_ms > sum(times) * 1.2 + 300:
        sys.exit(f"--timing accounts for {sum(times):.0f} of {wall_ms:.0f} ms: {sql}")
    return statistics.median(times[1:])


def cli_answer(command: list[str], sql: str) -> Rows:
    return as_rows(pa.ipc.open_stream(subprocess.check_output([*command, sql, "--format", "arrow"])).read_all())


def run_cli(work: Workload, seconds: float, command: list[str]) -> Results:
    results: Results = []
    for query in work.queries:
        repeats = max(5, int(seconds * 500 / median_ms(command, query.sql, 2)))
        results.append((median_ms(command, query.sql, repeats), cli_answer(command, query.sql)))
    return results


def run_in_turns(work: Workload, seconds: float, first: list[str], second: list[str]) -> tuple[Results, Results]:
    """A machine's speed drifts by more than two builds differ, so they take short turns at each query."""
    results: tuple[Results, Results] = ([], [])
    commands = (first, second)
    for query in work.queries:
        repeats = max(3, int(seconds * 500 / TURNS / median_ms(first, query.sql, 2)))
        times: tuple[list[float], list[float]] = ([], [])
        for turn in range(TURNS):
            for side in (0, 1) if turn % 2 else (1, 0):
                times[side].append(median_ms(commands[side], query.sql, repeats))
        for side, command in enumerate(commands):
            results[side].append((statistics.median(times[side]), cli_answer(command, query.sql)))
    return results


def same(left: object, right: object) -> bool:
    """Exact, unless both sides are floating point. Pinot returns integer sums as doubles, which compare exactly."""
    if isinstance(left, list) and isinstance(right, list):
        return len(left) == len(right) and all(map(same, left, right))
    if isinstance(left, float) and isinstance(right, float):
        return math.isclose(left, right, rel_tol=1e-9) or (math.isnan(left) and math.isnan(right))
    if isinstance(right, datetime):
        return epoch_millis(left) == epoch_millis(right)
    return left == right


def epoch_millis(value: object) -> object:
    """Pinot gives a timestamp as text or as a number, and Parquet's have no time zone."""
    if isinstance(value, str):
        value = datetime.fromisoformat(value)
    if isinstance(value, datetime):
        return round(value.replace(tzinfo=value.tzinfo or UTC).timestamp() * 1000)
    return value


def speed_up(ours: list[float | None], theirs: list[float | None]) -> float:
    """The geometric mean over the queries that both ran."""
    return statistics.geometric_mean(b / a for a, b in zip(ours, theirs, strict=True) if a and b)


def print_report(work: Workload, ms: dict[str, list[float | None]]) -> None:
    means = [statistics.geometric_mean(filter(None, times)) if all(times) else None for times in ms.values()]
    rows = [(query.name, [times[row] for times in ms.values()]) for row, query in enumerate(work.queries)]
    print(f"| {work.home.name}, ms | " + " | ".join(ms) + " |\n|" + "---|" * (len(ms) + 1))
    for name, times in [*rows, ("geometric mean", means)]:
        print(f"| {name} | " + " | ".join(f"{elapsed:.2f}" if elapsed else "-" for elapsed in times) + " |")
    for ours in OURS.keys() & ms.keys():
        peers = [engine for engine in ms if engine not in OURS and any(ms[engine])]
        print(f"{ours}: speed-up over " + ", ".join(f"{e} {speed_up(ms[ours], ms[e]):.2f}x" for e in peers))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", type=Path)
    parser.add_argument("--cli", help="our datafusion-pinot binary; without it only the peers run")
    parser.add_argument("--baseline", help="another build of it, timed in turns with --cli")
    parser.add_argument("--seconds", type=float, default=1.0, help="time spent on each query and engine")
    parser.add_argument("--scale", type=int, default=1, help="multiplies the rows and the segments")
    parser.add_argument("--tuning", action="store_true", help="leave out the held-out queries")
    parser.add_argument("--no-peers", action="store_true", help="run only DuckDB on Parquet beside ours, as the check")
    parser.add_argument("--json", type=Path, help="also write the milliseconds here")
    args = parser.parse_args()
    if args.baseline and not args.cli:
        parser.error("--baseline needs --cli")
    work = Workload(args.workload, args.scale)
    work.queries = [query for query in work.queries if not (args.tuning and query.name.endswith("*"))]
    work.prepare()

    layouts = [work.parquet] if args.no_peers else [work.parquet, work.indexed]
    results = {"duckdb-parquet": fastest([run_duckdb(work, args.seconds, folder, "VIEW") for folder in layouts])}
    if not args.no_peers:
        results = {"pinot": run_pinot(work, args.seconds)} | results
        if work.dialect == "datafusion":
            results["datafusion-parquet"] = fastest(
                [run_datafusion(work, args.seconds, folder, on) for folder in layouts for on in ("false", "true")]
            )
        results["duckdb-memory"] = run_duckdb(work, args.seconds, work.parquet, "TABLE")
    ours = OURS if args.cli else {}
    for name, flags in ours.items():
        command = cli_command(work, args.cli, flags)
        if args.baseline:
            baseline = cli_command(work, args.baseline, flags)
            results[name], results[name.replace("ours", "baseline")] = run_in_turns(
                work, args.seconds, command, baseline
            )
        else:
            results[name] = run_cli(work, args.seconds, command)
    wrong = [
        f"{engine}: {query.name}"
        for engine, answers in results.items()
        for query, answer, expected in zip(work.queries, answers, results["duckdb-parquet"], strict=True)
        if answer and not (expected and same(answer[1], expected[1]))
    ]
    results["best peer"] = fastest([results[peer] for peer in PEERS if peer in results])
    ms = {engine: [answer[0] if answer else None for answer in answers] for engine, answers in results.items()}

    print_report(work, ms)
    if args.json:
        args.json.write_text(json.dumps({"queries": [query.name for query in work.queries], "ms": ms, "wrong": wrong}))
    if wrong:
        print("answers differ from DuckDB's: " + "; ".join(wrong))
    return 1 if wrong else 0


if __name__ == "__main__":
    sys.exit(main())
