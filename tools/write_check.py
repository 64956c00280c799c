"""Has Pinot read what `import` writes, for seeded random schemas and rows. Needs a JDK and Maven.

    write_check.py BINARY [SEEDS]

Pinot builds the same rows itself. Its dump of each segment, and its answers from each, must be equal.
`PINOT_VERSION` picks the release that dumps ours.
"""

import json
import os
import random
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

JUDGE = Path(__file__).resolve().parent / "pinot" / "pinot-judge"
IS_OLD = "PINOT_VERSION" in os.environ
NUMBERS = ["INT", "LONG", "FLOAT", "DOUBLE"]
LISTABLE = [*NUMBERS, "STRING"]
TYPES = [*LISTABLE, "BOOLEAN", "TIMESTAMP", "BYTES", "BIG_DECIMAL", "JSON"]
CODECS = ["PASS_THROUGH", "SNAPPY", "ZSTANDARD", "LZ4"] + ([] if IS_OLD else ["GZIP"])

Json = dict[str, Any]


def random_value(rng: random.Random, kind: str) -> object:
    text = "".join(rng.choices("abc xyzé日=:,\\😀", k=rng.randrange(12)))
    values = {
        "INT": rng.randrange(-(2**31) + 1, 2**31) >> rng.randrange(31),
        "LONG": rng.randrange(-(2**63) + 1, 2**63) >> rng.randrange(63),
        "FLOAT": rng.randrange(-(10**5), 10**5) / 64,
        "DOUBLE": rng.uniform(-1e9, 1e9),
        "STRING": text,
        "BOOLEAN": rng.random() < 0.5,
        "TIMESTAMP": rng.randrange(10**12, 2 * 10**12),
        "BYTES": rng.randbytes(rng.randrange(1, 9)).hex(),
        "BIG_DECIMAL": f"{rng.randrange(-(10**20), 10**20)}.{rng.randrange(100)}1",
        "JSON": json.dumps({"a": rng.randrange(99)}, separators=(",", ":")),
    }
    return values[kind]


def filters(name: str, kind: str, pool: list[Any]) -> list[str]:
    if kind not in [*LISTABLE, "BYTES"]:
        return [f"{name} IS NULL"]
    low, high = (f"'{value}'" for value in sorted([pool[0], pool[-1]]))
    ranges = [f"{name} > {low}", f"{name} BETWEEN {low} AND {high}"] if kind in NUMBERS else []
    return [f"{name} IS NULL", f"{name} = {low}", f"{name} IN ({low}, {high})", *ranges]


def random_table(rng: random.Random) -> tuple[Json, Json, list[Json], list[str]]:
    rows: list[Json] = [{"id": row} for row in range(rng.choice([2, 1500, 70_000 if rng.random() < 0.3 else 4000]))]
    fields: list[Json] = [{"name": "id", "dataType": "INT"}]
    encodings: list[Json] = []
    conditions = ["id > 0"]
    indexes: dict[str, list[str]] = {"invertedIndexColumns": [], "rangeIndexColumns": [], "bloomFilterColumns": []}
    for number, kind in enumerate(TYPES * 4):
        name, is_raw, is_list = f"c{number}", rng.random() < 0.4, kind in LISTABLE and rng.random() < 0.3
        fields.append({"name": name, "dataType": kind, "singleValueField": not is_list})
        pool = [random_value(rng, kind) for _ in range(rng.choice([1, 7, 300, 3000]))]
        nulls, is_sorted = rng.choice([0, 0, 0.1]), rng.random() < 0.15
        cells: list[Any] = [rng.choices(pool, k=rng.randint(1, 4)) if is_list else rng.choice(pool) for _ in rows]
        for row, cell in zip(rows, sorted(cells) if is_sorted and not is_list else cells, strict=True):
            row[name] = None if rng.random() < nulls else cell
        # Old releases cannot dump a raw multi-value column, even one of their own.
        is_raw &= not (IS_OLD and is_list)
        if is_raw:
            encodings.append({"name": name, "encodingType": "RAW", "compressionCodec": rng.choice(CODECS)})
        allowed = [not is_raw and kind in LISTABLE, kind in NUMBERS and not is_list, kind in ["INT", "LONG", "STRING"]]
        for columns, is_allowed in zip(indexes.values(), allowed, strict=True):
            columns += [name] if is_allowed and rng.random() < 0.6 else []
        conditions += filters(name, kind, pool)
    config = {
        "tableName": "t",
        "tableType": "OFFLINE",
        "segmentsConfig": {"replication": "1"},
        "tenants": {},
        "metadata": {},
        "fieldConfigList": encodings,
        "tableIndexConfig": {"nullHandlingEnabled": True, **indexes},
    }
    queries = [f"SELECT COUNT(*), SUM(id) FROM t WHERE {condition}" for condition in conditions]
    return {"schemaName": "t", "dimensionFieldSpecs": fields}, config, rows, queries


def check(binary: Path, seed: int, folder: Path) -> bool:
    def run(*command: str | Path, version: str = "1.5.1") -> list[Any]:
        env = {**os.environ, "PINOT_VERSION": version, "TZ": "UTC"}
        output = subprocess.run(command, cwd=folder, env=env, check=True, stdout=subprocess.PIPE, text=True).stdout
        return [json.loads(line) for line in output.split("\n") if line.startswith("{")]

    schema, config, rows, queries = random_table(random.Random(seed))
    (folder / "schema.json").write_text(json.dumps(schema))
    (folder / "table.json").write_text(json.dumps(config))
    (folder / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    (folder / "queries.sql").write_text("".join(query + "\n" for query in queries))
    run(binary, "import", "rows.jsonl", "--table=t", "--output=ours", "--config=schema.json", "--config=table.json")
    run(JUDGE, "build", "table.json", "schema.json", "pinots/t_OFFLINE", "rows.jsonl")
    results = []
    for side, version in [("ours", os.environ.get("PINOT_VERSION", "1.5.1")), ("pinots", "1.5.1")]:
        (segment,) = (folder / side / "t_OFFLINE").iterdir()
        answers = run(JUDGE, "query", "table.json", "schema.json", segment.parent, "queries.sql")
        results.append(
            run(JUDGE, "dump", segment, version=version)
            + [{key: answer.get(key) for key in ("sql", "rows", "error")} for answer in answers]
        )
    wrong = [(ours, pinots) for ours, pinots in zip(*results, strict=True) if ours != pinots]
    for ours, pinots in wrong[:5]:
        print({key: (ours.get(key), value) for key, value in pinots.items() if key == "sql" or ours.get(key) != value})
    answered = sum(result.get("rows") is not None for result in results[0])
    print(f"seed {seed}: {len(rows)} rows, {answered} of {len(queries)} queries answered, {len(wrong)} differences")
    return not wrong and answered > 0 and len(results[0]) == len(rows) + len(queries)


def main() -> None:
    binary, outcomes = Path(sys.argv[1]).resolve(), []
    for seed in range(int(sys.argv[2]) if len(sys.argv) > 2 else 5):
        with tempfile.TemporaryDirectory() as folder:
            outcomes.append(check(binary, seed, Path(folder)))
    sys.exit(not all(outcomes))


if __name__ == "__main__":
    main()
