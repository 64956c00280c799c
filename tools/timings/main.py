"""Times each feature through each interface at three sizes, beside a peer, and prints a Markdown table.

Usage, after `cargo build --release --workspace --all-features --lib --bins --example time_query`:

    PROFILE=release tools/with-python python3 tools/timings/main.py [--each] [PATTERN]

It needs the packages in .ci/requirements.txt. Where both sides give a value, the two are compared.
"""

import argparse
import http.server
import json
import math
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import datafusion_pinot
import duckdb
from data import CLI, COLUMNS, Tables
from functions import AGGREGATES, SCALARS

sys.path.append(str(Path(__file__).resolve().parents[1]))
from ballista_cluster import Cluster, run, running

SIZES = [1_000, 300_000, 3_000_000]
GROUPS = "SELECT city, SUM(x) FROM things GROUP BY 1"
ALL = "SELECT * FROM things"

Job = Callable[[], object]


@dataclass
class Milliseconds:
    """A job's own measure of itself."""

    value: float


@dataclass
class Case:
    feature: str
    interface: str
    ours: Job
    peer: Job
    peer_name: str = "DuckDB"
    # Cases of one group share a row, unless --each is given.
    group: str = ""


def measure(job: Job) -> tuple[float, object]:
    """The median of up to nine runs within 0.2 s, after a first that is dropped unless it takes over 3 s."""
    times, end = list[float](), time.perf_counter() + 0.2
    while not times or (len(times) < 9 and time.perf_counter() < end) or (len(times) < 2 and times[0] < 3000):
        start = time.perf_counter()
        answer = job()
        times.append(answer.value if isinstance(answer, Milliseconds) else (time.perf_counter() - start) * 1000)
    return statistics.median(times[1:] or times), answer


class Jobs:
    """The ways to run something on tables of one size."""

    def __init__(self, tables: Tables, scratch: Path, cluster: Cluster) -> None:
        self.tables, self.scratch, self.cluster = tables, scratch, cluster
        self.server = str(tables.server)
        self.db, self.pinot = (
            datafusion_pinot.connect(tables.server, dialect=name) for name in ("datafusion", "pinot")
        )
        self.duck = duckdb.connect()
        for table in ("things", "wide"):
            self.duck.execute(f"CREATE VIEW {table} AS FROM '{tables.home}/{table}.parquet'")

    def fresh(self, name: str) -> str:
        """A path with nothing at it. Deleting the last one waits until the timing is over."""
        return str(Path(tempfile.mkdtemp(dir=self.scratch), name))

    def cli(self, *arguments: str) -> None:
        subprocess.run([CLI, *arguments], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, check=True)

    def cli_value(self, *arguments: str) -> object:
        return next(iter(json.loads(run([CLI, "query", *arguments, "--format", "ndjson"])).values()))

    def rust(self, sql: str) -> Milliseconds:
        example = Path(shutil.which(CLI) or "").parent / "examples/time_query"
        return Milliseconds(float(run([example, self.server, sql]).split()[0]))

    def first_call(self, module: str, call: str) -> Milliseconds:
        script = f"import time, pyarrow, {module}; t = time.perf_counter(); r = {call}; print(time.perf_counter() - t)"
        return Milliseconds(float(run([sys.executable, "-c", script])) * 1000)

    def ballista(self, verb: str, *arguments: str) -> None:
        run(self.cluster.command(verb, self.server, *arguments, "--cluster-cores", "2"))

    def value(self, sql: str) -> object:
        return self.pinot.sql(sql).to_arrow()[0][0].as_py()

    def rows(self, sql: str) -> int:
        return int(self.db.sql(sql).to_arrow().num_rows)

    def duck_value(self, sql: str) -> object:
        return self.duck.sql(sql).fetchall()[0][0]

    def duck_rows(self, sql: str) -> int:
        return int(self.duck.sql(sql).to_arrow_table().num_rows)

    def duck_anew(self, sql: str) -> object:
        with duckdb.connect() as db:
            return db.sql(re.sub(r"FROM (things|wide)", rf"FROM '{self.tables.home}/\1.parquet'", sql)).fetchall()[0][0]

    def duck_copy(self, source: str, name: str) -> None:
        options = "(COMPRESSION zstd)" if name.endswith("parquet") else ""
        self.duck.execute(f"COPY ({source}) TO '{self.fresh(name)}' {options}")


def queries(jobs: Jobs) -> Iterator[Case]:
    peer, name = partial(jobs.duck_anew, GROUPS), "Open, and group"
    yield Case(name, "Rust", partial(jobs.rust, GROUPS), peer)
    yield Case(name, "CLI", partial(jobs.cli, "query", jobs.server, GROUPS), peer)
    yield Case(name, "Python", lambda: datafusion_pinot.connect(jobs.server).sql(GROUPS).to_arrow(), peer)
    yield Case(name, "Ballista", partial(jobs.ballista, "query", GROUPS), peer)
    for column, (kind, has_dictionary, _) in [
        item for item in COLUMNS.items() if item[0] not in ("id", "stamp", "account")
    ]:
        sql, name = f"SELECT {column} FROM things", f"Read {kind}{'' if has_dictionary else ', raw'}"
        yield Case(name, "Python", partial(jobs.rows, sql), partial(jobs.duck_rows, sql), group="Read one column")
    for group, calls in SCALARS.items():
        for ours, theirs in calls.items():
            own, theirs = (f"SELECT MAX({call}) FROM things" for call in (ours, theirs))
            # The Pinot dialect's MAX takes only numbers.
            if isinstance(jobs.pinot.sql(f"SELECT {ours} FROM things LIMIT 1").to_arrow()[0][0].as_py(), str):
                own, theirs = (sql.replace("MAX(", "MAX(length(").replace(" FROM", ") FROM") for sql in (own, theirs))
            job = partial(jobs.value, own)
            yield Case(ours, "Python", job, partial(jobs.duck_value, theirs), group=f"{group} functions")
    for ours, theirs in AGGREGATES.items():
        own, theirs = (f"SELECT {call} FROM things" for call in (ours, theirs))
        yield Case(ours, "Python", partial(jobs.value, own), partial(jobs.duck_value, theirs), group="Aggregates")


def rows_out(jobs: Jobs) -> Iterator[Case]:
    arrow, name = partial(jobs.duck_rows, ALL), "Every row to Arrow"
    yield Case(name, "Rust", partial(jobs.rust, ALL), arrow)
    yield Case(name, "CLI", partial(jobs.cli, "query", jobs.server, ALL, "--format", "arrow"), arrow)
    yield Case(name, "Python", partial(jobs.rows, ALL), arrow)
    yield Case(
        name, "Ballista", lambda: jobs.ballista("query", ALL, "--format", "arrow", "--output", os.devnull), arrow
    )
    ours = f"datafusion_pinot.connect({jobs.server!r}).sql({ALL!r}).to_arrow()"
    theirs = f"duckdb.read_parquet({jobs.tables.file('things.parquet')!r}).to_arrow_table()"
    firsts = partial(jobs.first_call, "datafusion_pinot", ours), partial(jobs.first_call, "duckdb", theirs)
    yield Case("The same, first in a process", "Python", *firsts)
    flat = "SELECT id, n, x, flag, ts, city, note FROM things"
    yield Case("To pandas", "Python", lambda: len(jobs.db.sql(flat).to_pandas()), lambda: len(jobs.duck.sql(flat).df()))
    yield Case("To Polars", "Python", lambda: len(jobs.db.sql(flat).to_polars()), lambda: len(jobs.duck.sql(flat).pl()))
    for file in ("out.csv", "out.ndjson", "out.parquet"):
        job = partial(lambda file: jobs.cli("query", jobs.server, ALL, "--output", jobs.fresh(file)), file)
        yield Case(f"`--output {file}`", "CLI", job, partial(jobs.duck_copy, ALL, file))
    table = partial(jobs.cli, "query", jobs.server, flat)
    yield Case("`--format table`", "CLI", table, partial(jobs.duck_copy, flat, "out.csv"), "DuckDB to CSV")
    copy = partial(jobs.duck_copy, ALL, "out.parquet")
    yield Case("`export`", "CLI", lambda: jobs.cli("export", jobs.server, "things", jobs.fresh("out")), copy)
    yield Case("`export`", "Python", lambda: jobs.db.export("things", jobs.fresh("out")), copy)
    yield Case("`export`", "Ballista", lambda: jobs.ballista("export", "things", jobs.fresh("out")), copy)


def rows_in(jobs: Jobs) -> Iterator[Case]:
    def load(file: str, *flags: str) -> None:
        jobs.cli("import", file, "--table", "things", "--output", jobs.fresh("server"), *flags)

    for name, flags in [("things.parquet", jobs.tables.configs()), ("flat.csv", []), ("flat.ndjson", [])]:
        file = jobs.tables.file(name)
        peer = partial(jobs.duck_copy, f"FROM '{file}'", "out.parquet")
        yield Case(f"`import` of {name.split('.')[1]}", "CLI", partial(load, file, *flags), peer, "DuckDB to Parquet")


def sources(jobs: Jobs) -> Iterator[Case]:
    tables, total = jobs.tables, "SELECT SUM(n) FROM things"

    def untar() -> None:
        command = "ls | xargs -P 2 -I {} tar xzf {} -C $0"
        subprocess.run(
            ["sh", "-c", command, tempfile.mkdtemp(dir=jobs.scratch)], cwd=tables.archives / "things", check=True
        )

    archives, warm = partial(jobs.cli_value, str(tables.archives), total, "--cache-dir"), jobs.fresh("cache")
    yield Case("Archives, cold", "CLI", lambda: archives(jobs.fresh("cache")), untar, "Two `tar` at once")
    yield Case("Archives, cached", "CLI", lambda: archives(warm), partial(jobs.duck_anew, total))
    winners = "SELECT SUM(n) FROM (SELECT arg_max(n, id) AS n FROM things GROUP BY account)"
    upserts = partial(jobs.cli_value, str(tables.upserts), total, *tables.configs("upsert"))
    yield Case("Upserts", "CLI", upserts, partial(jobs.duck_anew, winners))
    summary = partial(jobs.duck_rows, "SELECT MIN(COLUMNS(* EXCLUDE (ns, tags, attrs, doc))) FROM things")
    inspect = partial(jobs.cli, "inspect", jobs.server, "--table", "things")
    yield Case("`inspect`", "CLI", inspect, summary, "DuckDB's minima")
    yield Case("`inspect`", "Python", lambda: jobs.db.inspect("things"), summary, "DuckDB's minima")
    verify = partial(jobs.cli, "verify", str(tables.server / "things_OFFLINE"))
    yield Case("`verify`", "CLI", verify, partial(jobs.duck_rows, ALL), "DuckDB to Arrow")

    one, every = "SELECT SUM(c500) FROM wide", "SELECT * FROM wide"
    yield Case("1,000 columns, one", "CLI", partial(jobs.cli_value, jobs.server, one), partial(jobs.duck_anew, one))
    yield Case("1,000 columns, all", "Python", partial(jobs.rows, every), partial(jobs.duck_rows, every))
    many = "SELECT SUM(id) FROM many WHERE v = 'v1'"
    peer = partial(jobs.duck_anew, many.replace("many", f"'{tables.home}/many/*.parquet'"))
    yield Case("Many segments", "CLI", partial(jobs.cli_value, jobs.server, many), peer)
    yield Case("Many segments", "Ballista", partial(jobs.ballista, "query", many), peer)


def broker(jobs: Jobs) -> Iterator[Case]:
    rows = jobs.duck.sql(f"SELECT id, x, city, note FROM things LIMIT {jobs.tables.rows // 3}").fetchall()
    schema = {"columnNames": ["id", "x", "city", "note"], "columnDataTypes": ["LONG", "DOUBLE", "STRING", "STRING"]}
    reply = json.dumps({"resultTable": {"dataSchema": schema, "rows": rows}, "exceptions": []}).encode()

    class Broker(http.server.BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            self.rfile.read(int(self.headers["Content-Length"]))
            self.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Length: %d\r\n\r\n" % len(reply))
            self.wfile.write(reply)

    with http.server.HTTPServer(("127.0.0.1", 0), Broker) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"url=http://127.0.0.1:{server.server_port}"
        ours = partial(jobs.rows, f"SELECT * FROM pinot_query('SELECT * FROM things LIMIT 9999999', '{url}')")
        yield Case(
            "`pinot_query`", "Python", ours, lambda: len(json.loads(reply)["resultTable"]["rows"]), "`json.loads`"
        )
        server.shutdown()


def agree(case: Case, ours: object, theirs: object) -> bool:
    """Percentiles differ in their choice of rank."""
    try:
        both = [float(str(int(value) if isinstance(value, bool) else value)) for value in (ours, theirs)]
    except ValueError:
        return not (isinstance(ours, str) and isinstance(theirs, str)) or ours == theirs
    return math.isclose(*both, rel_tol=0.02 if "PERCENTILE" in case.feature else 1e-9)


def report(cases: dict[tuple[str, str], Case], times: dict[tuple[str, str], list[float]], shows_each: bool) -> None:
    """Each entry of `times` has ours and the peer's, for each size in turn."""
    print("| Feature | Through | Tiny | Large | 10 × large | Peer | Its time | Speed-up |")
    print("|---|---|--:|--:|--:|---|--:|--:|")
    rows: dict[tuple[str, str], list[tuple[str, str]]] = {}
    for key, case in cases.items():
        rows.setdefault((case.group, case.interface) if case.group and not shows_each else key, []).append(key)
    for (name, interface), keys in rows.items():
        slowest = min(keys, key=lambda key: times[key][-1] / times[key][-2])
        means = [statistics.geometric_mean(column) for column in zip(*(times[key] for key in keys), strict=True)]
        lines = [(name if len(keys) == 1 else f"{name}: mean of {len(keys)}", means)]
        lines += [(f"↳ worst: `{slowest[0]:.40}`", times[slowest])] * (len(keys) > 1)
        for label, ms in lines:
            *ours, peer = (f"{value:,.{1 if value < 100 else 0}f}" for value in [*ms[::2], ms[-1]])
            cells = [label, interface, *ours, cases[slowest].peer_name, peer, f"{ms[-1] / ms[-2]:.1f}x"]
            print(f"| {' | '.join(cells)} |")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("pattern", nargs="?", default="", help="time only the features that match it")
    parser.add_argument("--each", action="store_true", help="give each type and function a row of its own")
    args = parser.parse_args()
    cases: dict[tuple[str, str], Case] = {}
    times: dict[tuple[str, str], list[float]] = {}
    wrong = []
    with tempfile.TemporaryDirectory() as folder, running(Path(folder), "--cores", "1") as cluster:
        (scratch := Path(folder, "scratch")).mkdir()
        for size in SIZES:
            jobs = Jobs(Tables(size), scratch, cluster)
            for case in (case for make in (queries, rows_out, rows_in, sources, broker) for case in make(jobs)):
                if re.search(args.pattern, f"{case.group} {case.feature} {case.interface}"):
                    (ours, answer), (theirs, expected) = measure(case.ours), measure(case.peer)
                    key = case.feature, case.interface
                    cases[key] = case
                    times.setdefault(key, []).extend([ours, theirs])
                    if not agree(case, answer, expected):
                        wrong.append(f"{case.feature}: {answer}, not {expected}")
                    for made in scratch.iterdir():
                        shutil.rmtree(made)
    report(cases, times, args.each)
    print(*wrong, sep="\n", file=sys.stderr)
    return 1 if wrong else 0


if __name__ == "__main__":
    sys.exit(main())
