#!/usr/bin/env python3
"""Compares generated queries on several tables with DuckDB, each by a seeded choice of route and settings.

    cargo build --release --workspace --all-features --lib --bins --example sql_driver
    PROFILE=release tools/with-python tools/sql_check/main.py --queries 50000

It fails on a wrong result, on a panic, or if over 2% of the queries are refused. The routes are `execute`, `sql` and
`context` (PinotSession::execute, PinotSession::sql and SessionContext::sql), `no-rules`, `python`, `ballista` and
`export`. The data folder is kept, with the failures in `failures.jsonl`.
"""

import argparse
import json
import multiprocessing
import os
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from random import Random

import duckdb
import report
import tables
from judge import Judge, difference
from queries import Query, generate
from report import Outcome
from routes import WEIGHTS, Panicked, Product, Refused, Settings, all_settings, can_answer, choose

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
import ballista_cluster


@dataclass(frozen=True)
class Run:
    seed: int
    routes: list[str]
    folder: Path
    scheduler: str


class Checker:
    def __init__(self, run: Run) -> None:
        self.judge = Judge(run.folder)
        self.product = Product(run.folder, run.scheduler)

    def check(self, number: int, query: Query, settings: Settings) -> Outcome:
        def outcome(verdict: str, detail: object, has_rows: bool) -> Outcome:
            features = query.features.union(settings.features)
            return Outcome(number, query.sql, settings, features, verdict, str(detail), has_rows)

        try:
            expected = self.judge.answer(query.sql)
        except duckdb.Error as error:
            return outcome("unjudged", error, False)
        has_rows = expected.num_rows > 0
        try:
            ours = self.product.answer(query, settings)
        except Refused as error:
            return outcome("refused", error, has_rows)
        except Panicked as error:
            return outcome("panicked", error, has_rows)
        found = difference(ours, expected, query.is_ordered)
        if found is None:
            return outcome("right", "", has_rows)
        second = self.judge.second_opinion(query.sql)
        if second is not None and difference(ours, second, query.is_ordered) is None:
            return outcome("unjudged", f"DuckDB agrees only without its optimizer ({found})", has_rows)
        return outcome("wrong", found, has_rows)


def check_share(run: Run, numbers: range) -> list[Outcome]:
    checker = Checker(run)
    outcomes = []
    try:
        for number in numbers:
            query = generate(run.seed, number)
            if settings := choose(Random(f"{run.seed} settings {number}"), run.routes, query):
                outcomes.append(checker.check(number, query, settings))
    finally:
        checker.product.stop()
    return outcomes


def check_many(run: Run, queries: int, jobs: int, examples: int) -> bool:
    started = time.monotonic()
    shares = [range(job, queries, jobs) for job in range(jobs)]
    with ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn")) as pool:
        outcomes = [outcome for share in pool.map(check_share, [run] * jobs, shares) for outcome in share]
    with (run.folder / "failures.jsonl").open("w") as file:
        for outcome in outcomes:
            if outcome.verdict != "right":
                print(json.dumps(asdict(outcome), default=sorted), file=file)
    report.print_failures(outcomes, examples)
    report.print_counts(outcomes)
    print(f"Seed {run.seed} took {time.monotonic() - started:.0f} s. To run one query again, add --only NUMBER.")
    flags = " ".join(tables.config_flags(tables.CONFIGS))
    print(f"For a shell on the tables: cd {run.folder} && datafusion-pinot query {tables.LOCATION} {flags}")
    return report.has_passed(outcomes)


def check_one(run: Run, query: Query) -> bool:
    """Runs it by every route, with every setting."""
    print(query.sql)
    checker = Checker(run)
    outcomes = []
    try:
        for route in run.routes:
            for settings in all_settings(route) if can_answer(route, query) else []:
                outcome = checker.check(0, query, settings)
                print(f"{', '.join(outcome.settings.features):63}{outcome.verdict} {outcome.detail}")
                outcomes.append(outcome)
    finally:
        checker.product.stop()
    return report.has_passed(outcomes)


@contextmanager
def scheduler_for(routes: list[str]) -> Iterator[str]:
    if "ballista" not in routes:
        yield ""
        return
    with tempfile.TemporaryDirectory() as folder, ballista_cluster.running(Path(folder)) as cluster:
        yield cluster.url


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seed", type=int, default=1, help="of the tables, the queries and their settings")
    parser.add_argument("--queries", type=int, default=2000)
    parser.add_argument("--routes", nargs="+", choices=list(WEIGHTS), default=list(WEIGHTS))
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--examples", type=int, default=2, help="how many of each group's shortest queries to print")
    parser.add_argument("--folder", type=Path, help="keeps each seed's tables for later runs; by default a new one")
    one = parser.add_mutually_exclusive_group()
    one.add_argument("--only", type=int, metavar="NUMBER", help="run this query, by every route and setting")
    one.add_argument("--sql", help="the same for a query of your own, whose rows may come in any order")
    return parser.parse_args()


def main() -> bool:
    arguments = parse_arguments()
    folder = (arguments.folder or Path(tempfile.mkdtemp(prefix="sql-check-"))).resolve() / f"seed-{arguments.seed}"
    tables.write(folder, arguments.seed)
    with scheduler_for(arguments.routes) as scheduler:
        run = Run(arguments.seed, arguments.routes, folder, scheduler)
        if arguments.sql:
            return check_one(run, Query(arguments.sql))
        if arguments.only is not None:
            return check_one(run, generate(run.seed, arguments.only))
        return check_many(run, arguments.queries, arguments.jobs, arguments.examples)


if __name__ == "__main__":
    sys.exit(0 if main() else 1)
