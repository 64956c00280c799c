"""Seeded tables that share their columns' names, as Pinot segments and as Parquet files."""

import json
import subprocess
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path
from random import Random
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

ARROW_TYPES = {
    "INT": pa.int32(),
    "LONG": pa.int64(),
    "FLOAT": pa.float32(),
    "DOUBLE": pa.float64(),
    "STRING": pa.string(),
    "BOOLEAN": pa.bool_(),
    "TIMESTAMP": pa.timestamp("ms", "UTC"),
    "JSON": pa.string(),
}
INDEX_LISTS = {
    "raw": "noDictionaryColumns",
    "inverted": "invertedIndexColumns",
    "range": "rangeIndexColumns",
    "bloom": "bloomFilterColumns",
}
ENCODINGS = [(), (), ("inverted",), ("inverted", "bloom"), ("range",), ("raw",), ("raw", "range"), ("raw", "bloom")]
# "null" is also what Pinot stores in place of a null, and Arrow keeps text of over 12 bytes out of line.
WORDS = ["", "a", "ab", "abc", "B", "b", "é", "null", "a_b", "it's", "a rather long text", "a rather long tale"]


@dataclass(frozen=True)
class Table:
    name: str
    rows: int
    # The rows of a segment or a row group.
    part_rows: int
    # Each is a name and a Pinot type. A name has one meaning everywhere, but not one type or position.
    columns: str
    sorted_by: str | None = None
    has_duplicates: bool = False
    has_upserts: bool = False

    @property
    def types(self) -> dict[str, str]:
        """In the order of `*`, which for a Pinot table is by name."""
        columns = self.columns.split(", ")
        return dict(column.split() for column in (columns if self.is_parquet else sorted(columns)))

    @property
    def is_parquet(self) -> bool:
        return self.name.endswith(".parquet")

    @property
    def sql(self) -> str:
        return f"'{self.name}'" if self.is_parquet else self.name


TABLES = [
    Table("users", 24, 9, "id INT, k INT, s STRING, n LONG, d DOUBLE, b BOOLEAN, doc JSON", sorted_by="id"),
    Table("orders", 60, 16, "ref INT, id LONG, k INT, f FLOAT, d DOUBLE, s STRING, ts TIMESTAMP", sorted_by="k"),
    # One segment, so that DataFusion repartitions its rows.
    Table("items", 45, 60, "k LONG, n LONG, ref LONG, id INT, r FLOAT, b BOOLEAN, s STRING", has_duplicates=True),
    Table("tags", 14, 5, "s STRING, k INT", has_duplicates=True),
    Table("prices", 40, 25, "id INT, ref INT, k INT, d DOUBLE, r DOUBLE, s STRING, version INT", has_upserts=True),
    Table("visits.parquet", 50, 8, "id INT, k INT, ref LONG, d DOUBLE, f FLOAT, s STRING, b BOOLEAN", sorted_by="id"),
    Table("clicks.parquet", 400, 64, "ref INT, n LONG, id LONG, k INT, r DOUBLE, ts TIMESTAMP", sorted_by="ref"),
    Table(
        "events",
        22_000,
        9_000,
        "id LONG, ts TIMESTAMP, ref INT, k INT, n LONG, d DOUBLE, f FLOAT, r DOUBLE, s STRING, doc JSON",
        sorted_by="id",
    ),
]


def draw(random: Random, column: str, rows: int) -> Any:
    """A value for a table of this size. Those of `d` and `f` are quarters, whose sums are exact in any order."""
    spread = max(rows // 4, 12)
    match column:
        case "id" | "version":
            return random.randrange(rows)
        case "ref":
            return random.randrange(max(rows // 2, 30))
        case "k":
            return random.randrange(-1, 6)
        case "n":
            return random.randrange(-3, spread) + random.choice([0, 0, 0, 0, 1 << 32, -(1 << 32)])
        case "d" | "f":
            return random.choice([0.0, -0.0]) if random.random() < 0.15 else random.randrange(-spread, spread) / 4
        case "r":
            return random.randrange(-spread, spread) / 10
        case "s":
            return random.choice(WORDS)
        case "b":
            return random.random() < 0.4
        case "ts":
            return datetime(2024, 2, 27) + timedelta(hours=7 * random.randrange(spread))
        case _:
            fields = {"k": random.randrange(5), "s": random.choice("abc"), "in": {"k": random.randrange(3)}}
            kept = {key: value for key, value in fields.items() if random.random() < 0.8}
            # Pinot stores a document without spaces.
            return json.dumps(kept, separators=(",", ":"))


def random_rows(random: Random, table: Table) -> list[dict[str, Any]]:
    null_shares = {name: random.choice([0, 0.05, 0.15, 0.4]) for name in table.types}
    null_shares.update({name: 0 for name in ["id", "version", "doc", table.sorted_by] if name})
    ids = list(range(table.rows)) * (2 if table.has_upserts else 1)
    random.shuffle(ids)
    versions = random.sample(range(len(ids)), len(ids))
    rows = []
    for number, version in zip(ids, versions, strict=True):
        row = {name: draw(random, name, table.rows) for name in table.types}
        row.update({name: None for name in row if random.random() < null_shares[name]})
        rows.append(row | {"id": number, "version": version})
    if table.has_duplicates:
        rows += random.choices(rows, k=table.rows // 3)
    if sorted_by := table.sorted_by:
        rows.sort(key=lambda row: row[sorted_by])
    return rows


def pinot_schema(table: Table) -> dict[str, Any]:
    fields = [{"name": name, "dataType": data_type} for name, data_type in table.types.items()]
    return {"schemaName": table.name, "dimensionFieldSpecs": fields, "primaryKeyColumns": ["id"] * table.has_upserts}


def pinot_config(random: Random, table: Table) -> dict[str, Any]:
    indexes: dict[str, Any] = {"nullHandlingEnabled": True}
    for name in table.types:
        for index in () if name == table.sorted_by else random.choice(ENCODINGS):
            indexes.setdefault(INDEX_LISTS[index], []).append(name)
    config = {"tableName": table.name, "tableType": "OFFLINE", "tableIndexConfig": indexes}
    if table.has_upserts:
        config["upsertConfig"] = {"mode": "FULL", "comparisonColumns": ["version"]}
    return config


def source_file(table: Table) -> str:
    """The file with every stored row. Like each path here, it is relative to the data folder."""
    return table.name if table.is_parquet else f"sources/{table.name}.parquet"


def config_files(table: Table) -> list[str]:
    return [] if table.is_parquet else [f"configs/{table.name}.{kind}.json" for kind in ["schema", "table"]]


def config_flags(files: list[str]) -> list[str]:
    return [f"--config={file}" for file in files]


LOCATION = "segments"
# The other tables' segments say all that a query needs.
CONFIGS = [file for table in TABLES if table.has_upserts for file in config_files(table)]


def write(folder: Path, seed: int) -> None:
    """Fills the data folder, unless an earlier run has."""
    if (folder / "complete").exists():
        return
    for name in ["sources", "configs"]:
        (folder / name).mkdir(parents=True)
    for table in TABLES:
        random = Random(f"{seed} {table.name}")
        schema = pa.schema({name: ARROW_TYPES[data_type] for name, data_type in table.types.items()})
        rows = pa.Table.from_pylist(random_rows(random, table), schema)
        pq.write_table(rows, folder / source_file(table), row_group_size=table.part_rows)
        if table.is_parquet:
            continue
        for file, content in zip(config_files(table), [pinot_schema(table), pinot_config(random, table)], strict=True):
            (folder / file).write_text(json.dumps(content, indent=2))
        command = ["datafusion-pinot", "import", source_file(table), "--table", table.name, "--output", LOCATION]
        command += ["--segment-rows", str(table.part_rows), *config_flags(config_files(table))]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(done.stderr)
    (folder / "complete").touch()
