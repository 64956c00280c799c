import datetime
import decimal
import os
import signal
import threading

import datafusion
import datafusion_pinot
import duckdb
import pyarrow as pa
import pytest

ENDLESS = "SELECT SUM(a.hits * b.hits + c.hits) FROM baseballStats a, baseballStats b, baseballStats c"


@pytest.fixture
def db(testdata):
    return datafusion_pinot.connect(testdata)


def test_every_form_of_a_result_has_the_rows(db):
    result = db.sql("SELECT teamID, hits FROM baseballStatsSplit")
    total = db.sql("SELECT SUM(hits) AS n FROM baseballStats").to_arrow()["n"][0].as_py()
    assert sum(result.to_arrow()["hits"].to_pylist()) == total
    assert result.to_pandas()["hits"].sum() == result.to_polars()["hits"].sum() == total
    assert duckdb.sql("SELECT SUM(hits) FROM result").fetchall() == [(total,)]
    assert pa.table(result).schema == result.schema
    assert [len(batch) for batch in result.batches(40_000)] == [40_000, 40_000, 17_889]
    assert "baseballStats" in db.tables()


def test_pandas_takes_lists_of_text(db):
    frame = db.sql("SELECT [teamID] AS teams FROM dimBaseballTeams ORDER BY teamID LIMIT 1").to_pandas()
    assert list(frame["teams"][0]) == ["ANA"]


def test_a_long_condition_runs(db):
    condition = " OR ".join(f"hits + 1 = {-number}" for number in range(2000))
    assert db.sql(f"SELECT hits FROM baseballStats WHERE {condition}").to_arrow().num_rows == 0


def test_pandas_keeps_long_integers_beside_nulls(db):
    frame = db.sql("SELECT * FROM (VALUES (9007199254740993), (NULL)) AS t(n)").to_pandas()
    assert int(frame["n"][0]) == 9007199254740993


@pytest.mark.parametrize(
    "value",
    [
        "'; DROP TABLE x; -- ?",
        -(2**63),
        1.5,
        True,
        None,
        b"\0\xff",
        decimal.Decimal("1234567890123456789012.5"),
        datetime.date(1960, 2, 3),
        datetime.datetime(2020, 1, 2, 3, 4, 5, 6, tzinfo=datetime.timezone.utc),
        [1, 2],
    ],
)
def test_a_parameter_stays_a_value(db, value):
    for sql, params in [("SELECT ? AS v", [value]), ("SELECT $1 AS v", (value,)), ("SELECT $it AS v", {"it": value})]:
        assert db.sql(sql, params).to_arrow().to_pylist() == [{"v": value}]


def test_parameters_filter_and_limit(db):
    sql = "SELECT teamID FROM dimBaseballTeams WHERE teamID >= ? AND teamName <> '?' ORDER BY 1 LIMIT ?"
    assert db.sql(sql, ["BOS", 1]).to_arrow().to_pylist() == [{"teamID": "BOS"}]


def test_a_command_runs_once_and_at_once(db, tmp_path):
    result = db.sql(f"COPY (SELECT * FROM dimBaseballTeams) TO '{tmp_path}/teams.parquet'")
    count = db.sql(f"SELECT COUNT(*) AS count FROM '{tmp_path}/teams.parquet'").to_arrow()["count"].to_pylist()
    (tmp_path / "teams.parquet").unlink()
    assert result.to_arrow()["count"].to_pylist() == count
    assert not (tmp_path / "teams.parquet").exists()


def test_the_notebook_view_escapes_text(db):
    view = db.sql("SELECT '<b>' AS \"<i>\" FROM baseballStats")._repr_html_()
    assert view.count("&lt;b&gt;") == 10 and "&lt;i&gt;" in view and "<b>" not in view
    assert repr(db.sql("SELECT 1 AS n WHERE false")) == "n"


def test_what_a_terminal_shows_has_no_control_characters(db):
    assert repr(db.sql("SELECT '\x1b[2J' AS \"\x9b\"")).split() == [r"\x9b", r"\x1b[2J"]
    with pytest.raises(datafusion_pinot.QueryError, match=r"\\u\{1b\}"):
        db.sql("SELECT CAST('\x1b' AS INT)").to_arrow()


def test_failures_are_typed(db, unpack, tmp_path):
    with pytest.raises(datafusion_pinot.QueryError, match="nothing"):
        db.sql("SELECT nothing FROM baseballStats")
    with pytest.raises(datafusion_pinot.QueryError, match="zero"):
        list(db.sql("SELECT 1 / (hits - hits) FROM baseballStats").batches())
    with pytest.raises(datafusion_pinot.QueryError, match=r"\$2"):
        db.sql("SELECT ?, ?", [1])
    with pytest.raises(datafusion_pinot.UsageError, match="parameter"):
        db.sql("SELECT ?", [object()])
    with pytest.raises(datafusion_pinot.UsageError, match="no_such"):
        datafusion_pinot.connect(tmp_path, no_such=True)
    with pytest.raises(datafusion_pinot.StorageError, match="missing"):
        datafusion_pinot.connect(tmp_path / "missing")
    realtime = datafusion_pinot.connect(unpack("cluster/realtime.tar.gz") / "server")
    with pytest.raises(datafusion_pinot.RefusedError, match="upserts"):
        realtime.sql(f"SELECT * FROM {realtime.tables()[0]}")


def test_a_query_frees_the_gil_and_stops_on_ctrl_c(db):
    result = db.sql(ENDLESS)
    # A shell's background job starts with the signal ignored, and the query would never end.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    # The timer's thread can run only if the query has released the GIL.
    threading.Timer(0.3, os.kill, [os.getpid(), signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        result.to_arrow()
    assert db.sql("SELECT 1 AS n").to_arrow().to_pylist() == [{"n": 1}]


def test_the_catalog_registers_in_the_datafusion_package(db, monkeypatch):
    context = datafusion.SessionContext()
    context.register_catalog_provider("pinot", db)
    sql = """SELECT "teamID", SUM(hits) AS n FROM pinot.default."baseballStatsSplit"
        WHERE "yearID" > 2000 GROUP BY 1 ORDER BY 2, 1"""
    assert context.sql(sql).to_pylist() == db.sql(sql).to_arrow().to_pylist() != []
    monkeypatch.setattr(datafusion, "__version__", "54.0.0")
    with pytest.raises(datafusion_pinot.VersionError, match="54.0.0"):
        datafusion.SessionContext().register_catalog_provider("pinot", db)
