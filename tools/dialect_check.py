"""Has Pinot answer seeded random queries, and compares those of `--dialect pinot`. Needs a JDK and Maven.

    dialect_check.py BINARY [QUERIES] [SEED] [FLAG...]

Each FLAG, such as `--no-rules`, goes to the binary. Other rows than Pinot's, a panic or an internal error fail the
check. A clear error does not, but each kind is counted.
"""

import json
import math
import random
import re
import subprocess
import sys
import tempfile
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dialect_queries import SCHEMA, TABLE, Queries, random_rows

JUDGE = Path(__file__).resolve().parent / "pinot" / "pinot-judge"
SEPARATOR = "SELECT 1 AS end_of_answer"
BATCH = 100

Row = list[Any]


@dataclass
class Answer:
    rows: list[Row] | None = None
    error: str = ""


def build_table(folder: Path, rng: random.Random) -> list[str]:
    """Gives the judge's arguments for the table."""
    (folder / "table.json").write_text(json.dumps(TABLE))
    (folder / "schema.json").write_text(json.dumps(SCHEMA))
    (folder / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in random_rows(rng)))
    table = [str(folder / name) for name in ["table.json", "schema.json", "data/t_OFFLINE"]]
    subprocess.run([JUDGE, "build", *table, folder / "rows.jsonl"], check=True, capture_output=True)
    subprocess.run([JUDGE, "load", *table], check=True, capture_output=True)
    return table


def json_lines(output: str) -> list[Any]:
    return [json.loads(line) for line in output.split("\n") if line.startswith("{")]


def ask_pinot(table: list[str], queries: list[str], folder: Path) -> list[Answer]:
    (folder / "queries.sql").write_text("\n".join(queries))
    result = subprocess.run([JUDGE, "query", *table, folder / "queries.sql"], check=False, capture_output=True)
    answers = [Answer(line.get("rows"), line.get("error", "")) for line in json_lines(result.stdout.decode())]
    if len(answers) != len(queries):
        sys.exit(f"Pinot answered {len(answers)} of {len(queries)} queries:\n{result.stderr.decode()[-2000:]}")
    return answers


def ask_binary(command: list[str], queries: list[str]) -> list[Answer]:
    """Runs many queries in each process, and starts another after an error."""
    answers: list[Answer] = []
    while len(answers) < len(queries):
        script = "".join(f"{sql}; {SEPARATOR};\n" for sql in queries[len(answers) :][:BATCH])
        result = subprocess.run(command, input=script.encode(), check=False, capture_output=True)
        rows: list[Row] = []
        for line in json_lines(result.stdout.decode()):
            if "end_of_answer" in line:
                answers.append(Answer(rows))
                rows = []
            else:
                rows.append(list(line.values()))
        if result.returncode:
            answers.append(Answer(error=result.stderr.decode().strip()))
    return answers


def same_value(ours: object, pinots: object) -> bool:
    if isinstance(ours, list) and isinstance(pinots, list):
        return len(ours) == len(pinots) and all(map(same_value, ours, pinots))
    if isinstance(ours, int) and isinstance(pinots, int):
        return ours == pinots
    if isinstance(ours, int | float) and isinstance(pinots, int | float):
        return math.isclose(ours, pinots, rel_tol=1e-6, abs_tol=1e-9)
    return ours == pinots


def sort_key(row: Row) -> list[str]:
    return [f"{value + 0.0:.5g}" if isinstance(value, int | float) else str(value) for value in row]


def difference(sql: str, ours: list[Row], pinots: list[Row]) -> str | None:
    if len(ours) != len(pinots):
        return f"{len(ours)} rows, not {len(pinots)}"
    if "ORDER BY" not in sql:
        ours = sorted(ours, key=sort_key)
        pinots = sorted(pinots, key=sort_key)
    for own, expected in zip(ours, pinots, strict=True):
        if not same_value(own, expected):
            return f"{own}, not {expected}"
    return None


def report(queries: list[str], ours: list[Answer], pinots: list[Answer]) -> int:
    """Gives the number of failures."""
    refusals: Counter[str] = Counter()
    failures = 0
    for sql, own, expected in zip(queries, ours, pinots, strict=True):
        if own.rows is not None and expected.rows is not None:
            failure = difference(sql, own.rows, expected.rows)
        elif re.search("panicked|Internal error|Schema error|Optimizer rule|SanityCheck", own.error):
            failure = own.error[:400]
        else:
            refusals[re.sub(r'".*"|\d+', "…", own.error.split("\n")[-1])[-110:]] += 1
            continue
        if failure:
            failures += 1
            print(f"{sql}\n    {failure}")
    for error, count in refusals.most_common():
        print(f"refused {count}: {error}")
    print(f"Of {len(queries)} queries that Pinot answers, {refusals.total()} were refused and {failures} failed")
    return failures


def main() -> None:
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    count = int(sys.argv[2]) if len(sys.argv) > 2 else 2000
    rng = random.Random(int(sys.argv[3]) if len(sys.argv) > 3 else 1)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        table = build_table(folder, rng)
        generator = Queries(rng)
        queries = [generator.query() for _ in range(count)]
        answers = ask_pinot(table, queries, folder)
        queries = [sql for sql, answer in zip(queries, answers, strict=True) if answer.rows is not None]
        pinots = [answer for answer in answers if answer.rows is not None]
        if len(queries) < count / 2:
            sys.exit(f"Pinot answered only {len(queries)} of {count} queries")
        command = [sys.argv[1], "query", str(folder / "data"), "--dialect=pinot", "--format=ndjson", *sys.argv[4:]]
        sys.exit(1 if report(queries, ask_binary(command, queries), pinots) else 0)


if __name__ == "__main__":
    main()
