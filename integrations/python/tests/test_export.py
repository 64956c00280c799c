"""Every conformance case, exported and read back by other implementations."""

import datetime
import decimal
import json
import math
import os
import struct
from pathlib import Path

import datafusion_pinot
import duckdb
import polars
import pyarrow as pa
import pyarrow.dataset
import pytest

CASES = Path(os.environ.get("PINOT_CASES", Path(__file__).resolve().parents[3] / "testdata/cases"))
ARCHIVES = sorted(CASES.glob("*.tar.gz"))
assert ARCHIVES

DUCKDB_TYPES = {
    "INT": "INTEGER",
    "LONG": "BIGINT",
    "FLOAT": "FLOAT",
    "DOUBLE": "DOUBLE",
    "BOOLEAN": "BOOLEAN",
    "TIMESTAMP": "TIMESTAMPTZ",
}


def plain(value, kind):
    """A reader's or Pinot's value in one comparable form."""
    if value is None:
        return None
    if kind == "MAP":
        value = json.loads(value) if isinstance(value, str) else value
        pairs = value.items() if isinstance(value, dict) else [p.values() if isinstance(p, dict) else p for p in value]
        return sorted((key, item) for key, item in pairs)
    if isinstance(value, list):
        return [plain(item, kind) for item in value]
    if kind in ("FLOAT", "DOUBLE"):
        return "NaN" if math.isnan(float(value)) else struct.pack("f" if kind == "FLOAT" else "d", float(value))
    if kind == "BIG_DECIMAL":
        return decimal.Decimal(value).normalize(decimal.Context(prec=1000))
    return value.hex() if isinstance(value, bytes) else int(value) if isinstance(value, bool) else value


def values(column):
    """Python's datetime cannot hold every timestamp."""
    if pa.types.is_timestamp(column.type):
        return column.cast(pa.timestamp("ms", "UTC")).cast(pa.int64()).to_pylist()
    if (pa.types.is_list(column.type) or pa.types.is_large_list(column.type)) and pa.types.is_timestamp(
        column.type.value_type
    ):
        return column.cast(pa.list_(pa.timestamp("ms", "UTC"))).cast(pa.list_(pa.int64())).to_pylist()
    return column.to_pylist()


def read_text(folder, format, facts):
    """Text has no types, so DuckDB is told them."""

    def duckdb_type(column):
        if column["data_type"] == "MAP":
            return "JSON"
        return DUCKDB_TYPES.get(column["data_type"], "VARCHAR") + ("[]" if column["is_multi_value"] else "")

    types = {column["column"]: duckdb_type(column) for column in facts}
    if format == "ndjson":
        source = "read_json($files, columns = $types, format = 'newline_delimited', maximum_object_size = 100000000)"
        return duckdb.sql(f"FROM {source}", params={"files": f"{folder}/*.ndjson", "types": types}).to_arrow_table()
    options = "header = true, auto_detect = false, allow_quoted_nulls = false, max_line_size = 40000000"
    source = f"read_csv($files, columns = $types, {options})"
    fields = {name: "JSON" if kind.endswith("[]") else kind for name, kind in types.items()}
    casts = ", ".join(
        f'CAST(#{index} AS {kind}) AS "{name.replace(chr(34), chr(34) * 2)}"'
        for index, (name, kind) in enumerate(types.items(), 1)
    )
    return duckdb.sql(
        f"SELECT {casts} FROM {source}", params={"files": f"{folder}/*.csv", "types": fields}
    ).to_arrow_table()


def read_back(db, table, folder, facts):
    columns = [column["column"] for column in facts]
    for format in ("parquet", "arrow", "csv", "ndjson"):
        db.export(table, folder / format, format=format, columns=columns)
    yield "DuckDB", duckdb.read_parquet(f"{folder}/parquet/*.parquet").to_arrow_table()
    yield "Polars", polars.read_parquet(f"{folder}/parquet/*.parquet").to_arrow()
    yield "PyArrow", pyarrow.dataset.dataset(folder / "parquet").to_table()
    yield "IPC", pa.concat_tables(pa.ipc.open_stream(file).read_all() for file in folder.glob("arrow/*.arrows"))
    yield "CSV", read_text(folder / "csv", "csv", facts)
    yield "NDJSON", read_text(folder / "ndjson", "ndjson", facts)


@pytest.mark.parametrize("archive", ARCHIVES, ids=lambda archive: archive.name)
def test_a_case_survives_export(archive, unpack, tmp_path):
    folder = unpack(archive)
    case = json.loads((folder / "case.json").read_text())
    configs = [folder / "schema.json", folder / "table.json"] if case.get("needs") in ("schema", "upsert") else None
    db = datafusion_pinot.connect(folder / "data", config=configs)
    report = db.inspect(case["table"])
    facts = [
        column
        for column in report["columns"]
        if not (column["error"] and column["column"] in case.get("may_refuse", ()))
    ]
    if not facts:
        assert report["rows"] == 0
        return
    kinds = {column["column"]: column["data_type"] for column in facts}

    def comparable(rows):
        return sorted((tuple(map(plain, row, kinds.values())) for row in rows), key=repr)

    # A large case has no rows of its own, and the Rust tests check its answers.
    scanned = None if "rows" in case else db.sql(f'SELECT * FROM "{case["table"]}"').to_arrow()
    expected = comparable(
        [[row[name] for name in kinds] for row in case["rows"]]
        if scanned is None
        else zip(*(values(scanned[name]) for name in kinds), strict=True)
    )
    for reader, table in read_back(db, case["table"], tmp_path / "out", facts):
        found = comparable(zip(*map(values, table.columns), strict=True))
        assert table.column_names == list(kinds), reader
        assert len(found) == len(expected), reader
        for ours, theirs in zip(found, expected, strict=True):
            assert dict(zip(kinds, ours, strict=True)) == dict(zip(kinds, theirs, strict=True)), reader


def test_folders_give_their_values_back(testdata, tmp_path):
    db = datafusion_pinot.connect(testdata)
    keys = [
        "CASE WHEN hits % 5 < 4 THEN ['../up', 'a=b/c%20', 'NULL', 'é '][hits % 5 + 1] END AS k",
        "make_date(yearID, 1, 2) AS day",
    ]
    summary = db.export("baseballStats", tmp_path / "out", columns=["hits"], where="yearID > 2011", partition_by=keys)
    expected = db.sql(f"SELECT hits, {', '.join(keys)} FROM baseballStats WHERE yearID > 2011").to_arrow().to_pylist()
    found = (
        duckdb.read_parquet(f"{tmp_path}/out/**/*.parquet", hive_partitioning=True)
        .select("hits, k, day")
        .to_arrow_table()
    )
    assert sorted(found.to_pylist(), key=repr) == sorted(expected, key=repr)
    assert expected[0]["day"] >= datetime.date(2012, 1, 2)
    assert summary.rows == len(expected) and summary.checked_against == "files"
