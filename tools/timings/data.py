"""Made-up tables for the timings, each as Parquet and as the segments that `import` makes of it."""

import json
import os
import shutil
import subprocess
import tarfile
from dataclasses import dataclass
from pathlib import Path

import duckdb

CACHE = Path(os.environ.get("PINOT_CACHE", Path.home() / ".cache/pinot")) / "timings"
CLI = "datafusion-pinot"
SEGMENT_ROWS = 250_000

# Pinot's type, whether it has a dictionary, and DuckDB's expression over the row number i and its hash h.
COLUMNS = {
    "id": ("LONG", True, "i"),
    "n": ("INT", True, "(h % 1000)::INT"),
    "ms": ("LONG", False, "1700000000000 + i * 9000 + (h % 86400000)::BIGINT"),
    "f": ("FLOAT", False, "(h % 100000 / 7)::FLOAT"),
    "x": ("DOUBLE", False, "(1 + h % 999983) / 1000003"),
    "flag": ("BOOLEAN", True, "h % 3 = 0"),
    "ts": ("TIMESTAMP", True, "epoch_ms(1700000000000 + i // 20 * 1000)"),
    "city": ("STRING", True, "'city number ' || h % 500"),
    "note": ("STRING", False, "'order ' || h % 99991 || ' of Shop-' || h % 97 || ' left on day ' || h % 31"),
    "stamp": ("STRING", False, "strftime(epoch_ms(1700000000000 + i * 7000), '%Y-%m-%d %H:%M:%S')"),
    "token": ("BYTES", False, "unhex(md5(i::TEXT))"),
    "price": ("BIG_DECIMAL", False, "(h % 10000000 / 100)::DECIMAL(18, 2)"),
    "doc": (
        "JSON",
        False,
        "json_object('sku', 's' || h % 5000, 'size', json_object('w', h % 90, 'kg', h % 400 / 8), "
        "'colours', ['c' || h % 7, 'c' || h % 11], 'gift', h % 5 = 0)::TEXT",
    ),
    "ns": ("INT[]", True, "list_transform(range(1 + (h % 4)::INT), lambda k: ((h >> k) % 300)::INT)"),
    "tags": ("STRING[]", True, "list_transform(range(1 + (h % 3)::INT), lambda k: 'tag-' || (h >> k) % 40)"),
    "attrs": ("MAP", False, "MAP {'floor': (h % 30)::TEXT, 'wing': 'w' || h % 4}"),
    "account": ("STRING", True, "'account-' || h % (ROWS // 2)"),
}


@dataclass
class Tables:
    """`things` has every type, `wide` has 1,000 columns, and `many` has one small segment many times."""

    rows: int

    def __post_init__(self) -> None:
        self.home = CACHE / str(self.rows)
        self.server, self.archives, self.upserts = (self.home / name for name in ("server", "archives", "upserts"))
        self.wide_rows, self.segments = self.rows // 100, max(self.rows // 300, 1)
        if not (self.home / "ready").exists():
            shutil.rmtree(self.home, ignore_errors=True)
            self.home.mkdir(parents=True)
            self.build_things()
            self.build_wide_and_many()
            (self.home / "ready").touch()

    def file(self, name: str) -> str:
        return str(self.home / name)

    def configs(self, table: str = "table") -> list[str]:
        return ["--config", self.file("schema.json"), "--config", self.file(f"{table}.json")]

    def load(self, table: str, *flags: str) -> None:
        command = [CLI, "import", self.file(f"{table}.parquet"), "--table", table, "--output", str(self.server)]
        subprocess.run([*command, "--segment-rows", str(SEGMENT_ROWS), *flags], check=True, capture_output=True)

    def build_things(self) -> None:
        values = ", ".join(f"{sql.replace('ROWS', str(self.rows))} AS {name}" for name, (*_, sql) in COLUMNS.items())
        rows = f"SELECT {values} FROM (SELECT i, hash(i) >> 1 AS h FROM range({self.rows}) numbers(i))"
        duckdb.sql(f"COPY ({rows}) TO '{self.file('things.parquet')}'")
        for extension in ("csv", "ndjson"):
            flat = f"SELECT id, n, ms, x, flag, city, note FROM '{self.file('things.parquet')}'"
            duckdb.sql(f"COPY ({flat}) TO '{self.file(f'flat.{extension}')}'")
        fields = [
            {"name": name, "dataType": kind.removesuffix("[]"), "singleValueField": not kind.endswith("[]")}
            for name, (kind, *_) in COLUMNS.items()
        ]
        raw = [name for name, (_, has_dictionary, _) in COLUMNS.items() if not has_dictionary]
        table = {"tableName": "things", "tableType": "OFFLINE", "tableIndexConfig": {"noDictionaryColumns": raw}}
        configs = {
            "schema": {"schemaName": "things", "dimensionFieldSpecs": fields, "primaryKeyColumns": ["account"]},
            "table": table,
            "upsert": table | {"tableType": "REALTIME", "upsertConfig": {"mode": "FULL", "comparisonColumn": "id"}},
        }
        for name, config in configs.items():
            (self.home / f"{name}.json").write_text(json.dumps(config))
        self.load("things", *self.configs())
        self.upserts.mkdir()
        (self.upserts / "things_REALTIME").symlink_to(self.server / "things_OFFLINE")
        (self.archives / "things").mkdir(parents=True)
        for segment in (self.server / "things_OFFLINE").glob("things_*"):
            with tarfile.open(self.archives / f"things/{segment.name}.tar.gz", "w:gz", compresslevel=1) as archive:
                archive.add(segment, segment.name)

    def build_wide_and_many(self) -> None:
        values = ", ".join(f"(hash(i, {column}) % 5000)::INT AS c{column}" for column in range(1000))
        duckdb.sql(f"COPY (SELECT {values} FROM range({self.wide_rows}) numbers(i)) TO '{self.file('wide.parquet')}'")
        self.load("wide")
        duckdb.sql(
            f"COPY (SELECT i AS id, 'v' || i % 9 AS v FROM range(100) numbers(i)) TO '{self.file('one.parquet')}'"
        )
        self.load("one")
        (segment,) = (self.server / "one_OFFLINE").glob("one_*")
        (self.home / "many").mkdir()
        (self.server / "many_OFFLINE").mkdir()
        for number in range(self.segments):
            os.link(self.file("one.parquet"), self.home / f"many/{number}.parquet")
            (self.server / f"many_OFFLINE/many_{number}/v3").mkdir(parents=True)
            for file in (segment / "v3").iterdir():
                os.link(file, self.server / f"many_OFFLINE/many_{number}/v3" / file.name)
