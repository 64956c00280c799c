"""The eight TPC-H tables. Pinot has no dates or fixed-point numbers, so they become timestamps and doubles."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import duckdb

SCALE = int(sys.argv[1])
PARTS = {"lineitem": 8, "orders": 2, "partsupp": 2}
CASTS = {"DATE": "TIMESTAMP_MS", "DECIMAL(15,2)": "DOUBLE"}
PINOT_TYPES = {"BIGINT": "LONG", "INTEGER": "INT", "VARCHAR": "STRING", "DATE": "TIMESTAMP", "DECIMAL(15,2)": "DOUBLE"}
RAW_SUFFIXES = ("comment", "address", "price", "acctbal", "supplycost")


def write_table(source: Path) -> None:
    table, folder = source.stem, Path(source.stem)
    folder.mkdir()
    types = {row[0]: row[1] for row in duckdb.execute(f"DESCRIBE FROM '{source}'").fetchall()}
    specs: dict[str, list[dict[str, str]]] = {"dimensionFieldSpecs": [], "metricFieldSpecs": []}
    for name, kind in types.items():
        role = "metricFieldSpecs" if kind.startswith("DECIMAL") else "dimensionFieldSpecs"
        specs[role].append({"name": name, "dataType": PINOT_TYPES[kind]})
    indexes = {"loadMode": "MMAP", "noDictionaryColumns": [name for name in types if name.endswith(RAW_SUFFIXES)]}
    config = {"tableName": table, "tableType": "OFFLINE", "segmentsConfig": {"replication": "1"}}
    (folder / "schema.json").write_text(json.dumps({"schemaName": table, **specs}))
    (folder / "table.json").write_text(
        json.dumps({**config, "tenants": {}, "metadata": {}, "tableIndexConfig": indexes})
    )

    columns = ", ".join(f"{name}::{CASTS.get(kind, kind)} {name}" for name, kind in types.items())
    parts = PARTS.get(table, 1) * SCALE
    [(count,)] = duckdb.execute(f"SELECT COUNT(*) FROM '{source}'").fetchall()
    size = -(-count // parts)
    for part in range(-(-count // size)):
        rows = f"SELECT {columns} FROM '{source}' LIMIT {size} OFFSET {part * size}"
        duckdb.sql(f"COPY ({rows}) TO '{folder}/part-{part:03}.parquet'")


with tempfile.TemporaryDirectory() as scratch:
    subprocess.run(["tpchgen-cli", "parquet", "-s", str(SCALE), "--output-dir", scratch], check=True)
    for file in sorted(Path(scratch).glob("*.parquet")):
        write_table(file)
