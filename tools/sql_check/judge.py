"""DuckDB's answers, and their comparison with ours."""

import math
import threading
from collections import Counter
from pathlib import Path

import duckdb
import pyarrow as pa
from tables import TABLES, source_file

Row = tuple[object, ...]

# What gives DuckDB DataFusion's meanings, and Pinot's functions as far as the queries use them.
SET_UP = """
    SET threads = 1;
    SET TimeZone = 'UTC';
    SET memory_limit = '2GB';
    SET integer_division = true;
    SET default_null_order = 'nulls_last_on_asc_first_on_desc';
    CREATE MACRO jsonpathstring(doc, path, fallback) AS CASE WHEN doc IS NOT NULL THEN
        coalesce(json_extract_string(doc, path), fallback) END;
    CREATE MACRO jsonpathlong(doc, path, fallback) AS jsonpathstring(doc, path, fallback::TEXT)::BIGINT;
    CREATE MACRO json_match(doc, test) AS
        json_extract_string(doc, split_part(test, '"', 2)) IS NOT DISTINCT FROM split_part(test, '= ', 2);
"""
SECOND_OPINION_SECONDS = 5


class Judge:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.connect()

    def connect(self) -> None:
        self.database = duckdb.connect(config={"autoinstall_known_extensions": False})
        self.database.execute(SET_UP)
        for table in TABLES:
            columns = ", ".join("ts::TIMESTAMP AS ts" if name == "ts" else name for name in table.types)
            visible = "QUALIFY version = max(version) OVER (PARTITION BY id)" if table.has_upserts else ""
            rows = f"SELECT {columns} FROM read_parquet(?) {visible}"
            self.database.execute(f'CREATE TABLE "{table.name}" AS {rows}', [str(self.folder / source_file(table))])

    def answer(self, sql: str) -> pa.Table:
        spelled = sql.replace("LEFT SEMI JOIN", "SEMI JOIN").replace("LEFT ANTI JOIN", "ANTI JOIN")
        try:
            return self.database.sql(spelled).to_arrow_table()
        except (duckdb.FatalException, duckdb.InternalException):
            # It would refuse every later query.
            self.connect()
            raise

    def second_opinion(self, sql: str) -> pa.Table | None:
        """The answer without DuckDB's optimizer, which has faults of its own, unless that takes long."""
        timer = threading.Timer(SECOND_OPINION_SECONDS, self.database.interrupt)
        self.database.execute("PRAGMA disable_optimizer")
        timer.start()
        try:
            return self.answer(sql)
        except duckdb.Error:
            return None
        finally:
            timer.cancel()
            timer.join()
            self.database.execute("PRAGMA enable_optimizer")


def cells(column: pa.ChunkedArray) -> list[object]:
    """Python's numbers are equal whatever their types, as are its two zeros."""
    if pa.types.is_timestamp(column.type):
        column = column.cast(pa.timestamp("ms", column.type.tz)).cast(pa.int64())
    values: list[object] = column.to_pylist()
    if pa.types.is_floating(column.type):
        return [rounded(value) if isinstance(value, float) else value for value in values]
    return values


def rounded(value: float) -> object:
    """The engines' averages can differ in the last bit."""
    if math.isnan(value):
        return "NaN"
    return value if (value * 1024).is_integer() else float(f"{value:.12g}")


def rows(table: pa.Table) -> list[Row]:
    return list(zip(*map(cells, table.columns), strict=True))


def difference(ours: pa.Table, expected: pa.Table, is_ordered: bool) -> str | None:
    if ours.num_columns != expected.num_columns:
        return f"the columns are {ours.column_names}, not {expected.column_names}"
    our_rows = rows(ours)
    expected_rows = rows(expected)
    if our_rows == expected_rows:
        return None
    extra = Counter(our_rows) - Counter(expected_rows)
    missing = Counter(expected_rows) - Counter(our_rows)
    if extra or missing:
        counts = f"{len(our_rows)} rows for {len(expected_rows)}"
        return f"{counts}; extra: {list(extra.elements())[:3]}; missing: {list(missing.elements())[:3]}"
    return f"the order is {our_rows[:5]}, not {expected_rows[:5]}" if is_ordered else None
