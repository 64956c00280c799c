"""A scheduler and two executors, as separate processes, against the command line on one machine."""

import contextlib
import http.server
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

import duckdb
import pytest

sys.path.insert(0, str(Path(__file__).resolve().parents[3] / "tools"))
from ballista_cluster import BALLISTA, LOCAL, answers, run, running, s3_settings

STATES = ["offline", "evolved", "replaced", "realtime", "upsert-full", "upsert-partial", "hybrid"]
SEGMENTS, SEGMENT_ROWS = 40, 2_500
ROWS = SEGMENTS * SEGMENT_ROWS


@pytest.fixture(scope="module", autouse=True)
def credentials():
    with pytest.MonkeyPatch.context() as patch:
        for name, value in s3_settings().items():
            patch.setenv(name, value)
        yield


@pytest.fixture(scope="module")
def cluster(credentials, tmp_path_factory):
    with running(tmp_path_factory.mktemp("cluster"), "--cores", "4") as cluster:
        yield cluster


@pytest.fixture(scope="module")
def events(tmp_path_factory):
    folder = tmp_path_factory.mktemp("events")
    duckdb.sql(f"""COPY (
        SELECT i AS id, (i % 7)::INT AS kind, 'a long name for user ' || (i * 7919 % 5000) AS name,
            CASE WHEN i % 7 > 0 AND i % 3 > 0 THEN i / 8 END AS amount, ['t' || i % 5, 'u' || i % 3] AS tags
        FROM range({ROWS}) rows(i)) TO '{folder}/events.parquet'""")
    run(
        [
            LOCAL,
            "import",
            folder / "events.parquet",
            "--output",
            folder / "data",
            "--table",
            "events",
            "--segment-rows",
            str(SEGMENT_ROWS),
        ]
    )
    assert len(list(folder.glob("data/events_OFFLINE/*/v3"))) == SEGMENTS
    return folder / "data"


def test_queries_give_the_local_answers(cluster, events):
    statements = [
        "SELECT * FROM events",
        "SELECT id, name FROM events WHERE kind = 3 AND name LIKE '%99' ORDER BY id",
        "SELECT name, id FROM events ORDER BY id DESC LIMIT 7 OFFSET 2",
        "SELECT COUNT(*) FROM (SELECT id FROM events WHERE kind > 1 LIMIT 3000)",
        "SELECT COUNT(*), SUM(id), MIN(name), AVG(amount), MEDIAN(id) FROM events WHERE id < 0",
        "SELECT COUNT(*), AVG(amount), COUNT(DISTINCT name), STDDEV(id) FROM events WHERE id % 1000000 = 77777777",
        "SELECT MIN(id), MAX(id), MAX(name) FROM events",
        "SELECT kind, COUNT(amount), SUM(amount), AVG(amount), AVG(id), MAX(name), STDDEV(id) FROM events GROUP BY 1",
        "SELECT kind, COUNT(DISTINCT name), COUNT(DISTINCT id), SUM(id) FILTER (WHERE id > 9) FROM events GROUP BY 1",
        "SELECT COUNT(DISTINCT name) FROM events",
        "SELECT kind, SUM(id) FROM events WHERE id < 100 GROUP BY 1",
        "SELECT kind, id % 2, COUNT(*) FROM events GROUP BY ROLLUP (kind, id % 2)",
        "SELECT name, SUM(id) s FROM events GROUP BY 1 ORDER BY 2 DESC LIMIT 5",
        "SELECT tag, COUNT(*), SUM(id) FROM (SELECT unnest(tags) tag, id FROM events) GROUP BY 1",
        "SELECT a.kind, b.name, COUNT(*) FROM events a JOIN events b ON a.id = b.id * 50 GROUP BY 1, 2",
        "SELECT COUNT(*) FROM events WHERE id NOT IN (SELECT id * 2 FROM events)",
        "SELECT COUNT(*) FROM events WHERE amount > (SELECT AVG(amount) FROM events)",
        "SELECT 1 UNION ALL SELECT id FROM events WHERE kind = 2 UNION ALL SELECT 2 WHERE false",
        "SELECT COUNT(*) FROM (SELECT DISTINCT name FROM events) UNION ALL SELECT COUNT(*) FROM events WHERE kind = 1",
        "SELECT * FROM generate_series(1, 3) UNION ALL SELECT id FROM events WHERE id % 999 = 0",
        "SELECT value, COUNT(id) FROM generate_series(1, 9) LEFT JOIN events ON kind = value GROUP BY 1",
        "SELECT * FROM (SELECT * FROM (VALUES (-1), (-2), (-3)) LIMIT 2) UNION ALL SELECT kind FROM events",
        f"SELECT COUNT(*), SUM(e.id) FROM events e JOIN '{events.parent}/events.parquet' f ON e.id = f.id + 5",
        "SELECT * FROM generate_series(1, 99) LEFT JOIN (SELECT id FROM events WHERE id < 50) ON id = value ORDER BY 1",
        "SELECT value, id FROM generate_series(-1, 3) LEFT JOIN events ON id < value",
        "SELECT value FROM generate_series(-1, 3) WHERE NOT EXISTS (SELECT 1 FROM events WHERE id < value)",
        "SELECT COUNT(*), SUM(id * value) FROM generate_series(1, 3) CROSS JOIN events",
        "SELECT COUNT(*) FROM (SELECT id FROM events LIMIT 5) a JOIN events b ON a.id = b.id",
        "SELECT SUM(n), COUNT(*) FROM (SELECT id n FROM events ORDER BY 1 OFFSET 99990) FULL JOIN events ON n = id",
        "SELECT COUNT(*) FROM (SELECT id FROM events WHERE kind > 1 OFFSET 5)",
        f"SELECT COUNT(*) FROM (SELECT id FROM events WHERE kind > 1 LIMIT {2**62 + 2})",
        "SELECT b.id FROM (SELECT id FROM events WHERE kind = 1) a JOIN events b ON a.id = b.id ORDER BY b.id DESC",
        "SELECT id, LAG(id) OVER (ORDER BY id DESC), SUM(kind) OVER (ORDER BY id DESC) FROM events WHERE kind = 0",
        "SELECT id, RANK() OVER (PARTITION BY kind ORDER BY id DESC) FROM events WHERE id % 97 = 0 ORDER BY id",
        "SELECT PERCENTILE(id, 90), DISTINCTCOUNTMV(tags), LASTWITHTIME(name, id, 'STRING') FROM events",
        'SELECT "$segmentName", COUNT(*), MAX("$docId") FROM events GROUP BY 1',
    ]
    assert cluster.differences([events, "--virtual-columns"], statements, "--cluster-cores", "3") == []
    assert cluster.differences([events, "--no-rules", "--utf8"], statements[:9], "--cluster-cores", "2") == []


def test_the_scheduler_does_not_spread_a_small_join_over_tasks(cluster, tmp_path):
    file = tmp_path / "small.parquet"
    duckdb.sql(f"COPY (SELECT i AS id, i * 7 % 30 AS ref FROM range(30) rows(i)) TO '{file}'")
    run([LOCAL, "import", file, "--output", tmp_path / "data", "--table", "small"])
    joined = f"'{file}' a JOIN small b ON a.ref = b.id"
    statements = [
        f"SELECT a.id, b.id, c.id FROM {joined} JOIN small c ON b.ref = c.id WHERE c.ref > 9",
        f"SELECT a.id, b.id FROM {joined}",
        "SELECT id, RANK() OVER (PARTITION BY ref % 3 ORDER BY id) FROM small",
    ]
    for limit in [[], ["--memory-limit", "64M"]]:
        assert cluster.differences([tmp_path / "data", *limit], statements, "--cluster-cores", "3") == []


def test_the_schedulers_replanning_keeps_limits_orders_and_unions(cluster, events, tmp_path):
    file = tmp_path / "small.parquet"
    duckdb.sql(f"COPY (SELECT i AS id FROM range(300) rows(i)) TO '{file}'")
    top = "(SELECT id, kind FROM events ORDER BY name, id LIMIT 3)"
    last = f"(SELECT id, kind FROM events ORDER BY name, id OFFSET {ROWS - 3})"
    first = "(SELECT id FROM events ORDER BY id LIMIT 3)"
    crossed = f"SELECT f.id FROM (SELECT id FROM '{file}' WHERE id < 8) f CROSS JOIN (SELECT DISTINCT id FROM {first})"
    statements = [
        f"SELECT kind, RANK() OVER (PARTITION BY kind) FROM {top} ORDER BY 1",
        f"SELECT kind % 5, COUNT(*) FROM {top} WHERE kind < 9 GROUP BY 1 ORDER BY 1",
        f"SELECT kind + 1 FROM {top} EXCEPT ALL SELECT 99 ORDER BY 1",
        f"SELECT id, COUNT(*) OVER (PARTITION BY id) FROM {first} ORDER BY 2, 1",
        f"SELECT kind, SUM(id) FROM {last} GROUP BY 1 ORDER BY 1",
        f"{crossed} UNION ALL SELECT MAX(id) FROM events WHERE kind = 2 ORDER BY 1",
    ]
    assert cluster.differences([events], statements, "--cluster-cores", "2") == []


def test_the_sql_logic_queries_give_the_local_answers(cluster, testdata):
    text = (testdata.parent / "datafusion-pinot/tests/it/slt/queries.slt").read_text()
    statements = re.findall(r"^query\n(.*?)\n----", text, re.MULTILINE | re.DOTALL)
    assert len(statements) > 15 and cluster.differences([testdata], statements, "--cluster-cores", "2") == []


def test_pinots_functions_and_dialect_give_the_local_answers(cluster, testdata):
    lines = [line for file in testdata.glob("dialect/*.sql") for line in file.read_text().splitlines()]
    statements = [line for line in lines if line and not line.startswith("--")]
    arguments = [testdata / "dialect/data", "--dialect", "pinot"]
    assert cluster.differences(arguments, statements, "--cluster-cores", "2") == []


def test_a_sum_that_overflows_only_between_tasks_is_an_error(cluster, events):
    with pytest.raises(RuntimeError, match="overflows a LONG"):
        run(cluster.command("query", events, "SELECT SUM(id * 2000000000) FROM events", "--cluster-cores", "8"))


def test_every_type_crosses_the_network(cluster, unpack):
    data = unpack("cases/matrix-1.5.1.tar.gz") / "data"
    assert cluster.differences([data], ["SELECT * FROM sample"]) == []


def test_each_segment_is_scanned_once_and_the_executors_share_them(cluster, events):
    metrics = cluster.metrics([events, "--cluster-cores", "4"], "SELECT kind, AVG(id) FROM events GROUP BY 1")
    shares = [int(count) for name, count in metrics.items() if name.startswith("segments_on_")]
    assert shares == [SEGMENTS // 2] * 2 and metrics["aggregates_on_ids"] == "8"
    assert metrics["rows_decoded"] == "100.0 K"
    pruned = cluster.metrics([events], f"SELECT name FROM events WHERE id IN (5, {SEGMENT_ROWS + 5})")
    assert sum(int(count) for name, count in pruned.items() if name.startswith("segments_on_")) == 2
    assert pruned["sorted_index_uses"] == "2"


def test_star_trees_answer_on_the_executors(cluster, unpack):
    folder = unpack("cases/star-tree-1.5.1.tar.gz")
    statements = [query["sql"] for query in json.loads((folder / "case.json").read_text())["queries"]]
    assert cluster.differences([folder / "data"], statements) == []
    grouped = [sql for sql in statements if "GROUP BY" in sql]
    assert any(cluster.metrics([folder / "data"], sql)["star_tree_uses"] != "0" for sql in grouped)


def brokers_queries(state):
    answers = [
        *json.loads((state / "answers.json").read_text()),
        json.loads((state / "rows-by-segment.json").read_text()),
    ]
    return [answer["sql"] for answer in answers]


@pytest.mark.parametrize("name", STATES)
def test_the_cluster_states_give_the_local_answers_from_a_folder_and_from_s3(cluster, unpack, testdata, name):
    state = unpack(f"cluster/{name}.tar.gz")
    shutil.copytree(state / "deepstore", Path(os.environ["TEST_S3_ROOT"], f"ballista-{name}", "deep store"))
    configs = [testdata / "cluster/replaced-snapshot-v1.json"] if name == "replaced" else state.glob("[st]*.json")
    flags = ["--dialect", "pinot", "--virtual-columns", "--committed-only", *(f"--config={file}" for file in configs)]
    for location in [state / "server", f"s3://ballista-{name}/deep store"]:
        assert cluster.differences([location, *flags], brokers_queries(state), "--cluster-cores", "2") == []


@contextlib.contextmanager
def recorded_controller(state):
    """Gives its URL, and the token of each download."""
    replies = {entry["path"]: entry for entry in json.loads((state / "controller/index.json").read_text())}
    downloads = []

    class Controller(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            entry, archive = replies.get(self.path), state / "deepstore" / self.path.removeprefix("/segments/")
            if entry:
                status, body = entry["status"], (state / "controller" / entry["file"]).read_bytes()
                body = body.replace(b"http://localhost:9000", url.encode())
            elif archive.is_relative_to(state) and archive.is_file():
                status, body = 200, archive.read_bytes()
                downloads.append(self.headers["Authorization"])
            else:
                status, body = 404, b"{}"
            self.send_response(status)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Controller) as server:
        url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield url, downloads
        server.shutdown()


def test_executors_download_from_a_controller_with_their_own_token(cluster, unpack, tmp_path):
    state = unpack("cluster/offline.tar.gz")
    with recorded_controller(state) as (url, downloads):
        query = [f"pinot+{url}", "--token", "the-clients", "SELECT * FROM orders", "--format", "csv"]
        with pytest.raises(RuntimeError, match="only the controller has the segment .* give the executor --controller"):
            run(cluster.command("query", *query))
        with running(tmp_path, "--controller", url, "--token", "the-executors") as own:
            rows = run(own.command("query", *query))
        assert downloads == ["Bearer the-executors"] * 3
        assert sorted(rows.splitlines()) == sorted(run([LOCAL, "query", *query]).splitlines())


def test_plans_hold_no_credentials(cluster, unpack):
    state = unpack("cluster/offline.tar.gz")
    shutil.copytree(state / "deepstore", Path(os.environ["TEST_S3_ROOT"], "ballista-secrets"))
    sent = bytearray()

    def pipe(source, target, record):
        with contextlib.suppress(OSError):
            while data := source.recv(65536):
                record.extend(data)
                target.sendall(data)

    def relay(listener):
        with contextlib.suppress(OSError):
            while client := listener.accept()[0]:
                server = socket.create_connection(("127.0.0.1", int(cluster.url.rsplit(":")[-1])))
                for ends in [(client, server, sent), (server, client, bytearray())]:
                    threading.Thread(target=pipe, args=ends, daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=relay, args=[listener], daemon=True).start()
        flags = ["--scheduler", f"127.0.0.1:{listener.getsockname()[1]}", "s3://ballista-secrets", "--token", "hush"]
        run([BALLISTA, "query", *flags, "SELECT * FROM orders"])
        run([BALLISTA, "export", *flags, "orders", state / "out"])
    assert sent.count(b"orders/orders_1") == 2
    assert not any(secret.encode() in sent for secret in ["hush", *s3_settings().values()])


def exported(folder):
    """The files that a reader finds, which must be those of the manifest."""
    manifest = json.loads((folder / "_manifest.json").read_text())
    listed = sorted(file["path"] for part in manifest["parts"] for file in part["files"])
    assert listed == sorted(str(file.relative_to(folder)) for file in folder.rglob("*.parquet"))
    return duckdb.sql(f"SELECT COUNT(*), COUNT(DISTINCT id) FROM '{folder}/**/*.parquet'").fetchall()[0]


def test_executors_write_an_export_that_one_machine_can_continue(cluster, events, tmp_path):
    flags = ["--file-size", "600K", "--partition-by", "kind", "--where", "id >= 100"]
    (Path(os.environ["TEST_S3_ROOT"]) / "ballista-out").mkdir()
    for destination, folder in [
        (tmp_path / "out",) * 2,
        ("s3://ballista-out/a b", Path(os.environ["TEST_S3_ROOT"], "ballista-out/a b")),
    ]:
        run(cluster.command("export", events, "events", destination, *flags))
        assert exported(folder) == (ROWS - 100,) * 2
        again = subprocess.run([LOCAL, "export", events, "events", destination, *flags], capture_output=True, text=True)
        assert ": 0 rows written" in again.stderr


def test_an_export_keeps_only_the_visible_rows(cluster, unpack):
    state = unpack("cluster/upsert-full.tar.gz")
    flags = [state / "deepstore", "--committed-only", *(f"--config={file}" for file in state.glob("[st]*.json"))]
    run(cluster.command("export", *flags, "prices", state / "remote"))
    run([LOCAL, "export", *flags, "prices", state / "local"])
    remote, local = (
        duckdb.sql(f"FROM '{state}/{name}/*.parquet' ORDER BY ALL").to_arrow_table() for name in ["remote", "local"]
    )
    assert remote == local and len(local) > 0


def test_copy_writes_once_from_the_client(cluster, events, tmp_path):
    run(cluster.command("query", events, f"COPY (SELECT id FROM events ORDER BY id DESC) TO '{tmp_path}/ids.csv'"))
    assert (tmp_path / "ids.csv").read_text().split() == ["id", *map(str, reversed(range(ROWS)))]


def wait_for(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def test_a_query_survives_a_killed_executor(events, tmp_path):
    with running(tmp_path, "--cores", "1") as cluster:
        command = cluster.command("query", events, "--strict-partitions", "SELECT id FROM events", "--format", "csv")
        query = subprocess.Popen(command, stdout=subprocess.PIPE)
        # Each executor now holds some finished tasks, whose rows go with it.
        wait_for(lambda: all(len(list(own.rglob("*.arrow"))) > 2 for own in tmp_path.glob("datafusion-pinot-*")))
        assert query.poll() is None
        cluster.executors[0].kill()
        assert sorted(map(int, query.communicate(timeout=120)[0].split()[1:])) == list(range(ROWS))


@pytest.mark.parametrize("fate", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "frozen"])
def test_an_export_survives_a_lost_executor(events, tmp_path, fate):
    with running(tmp_path, "--cores", "1") as cluster:
        export = subprocess.Popen(cluster.command("export", events, "events", tmp_path / "out", "--file-size", "1K"))
        wait_for(lambda: len(list(tmp_path.glob("out/*.parquet"))) > 8)
        cluster.executors[0].send_signal(fate)
        assert export.poll() is None and export.wait(180) == 0
        assert exported(tmp_path / "out") == (ROWS, ROWS)
        # A frozen executor goes on with its task, long after another has redone it.
        cluster.executors[0].send_signal(signal.SIGCONT)
        cluster.executors[0].terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            cluster.executors[0].wait(5)
        assert exported(tmp_path / "out") == (ROWS, ROWS)


def test_a_plan_over_10000_segments_runs(cluster, testdata, tmp_path):
    (original,) = (testdata / "dimBaseballTeams_OFFLINE").iterdir()
    (tmp_path / "teams_OFFLINE").mkdir()
    for number in range(10_000):
        (tmp_path / f"teams_OFFLINE/teams_{number}").symlink_to(original)
    sql = "SELECT COUNT(DISTINCT \"$segmentName\"), COUNT(teamID || '') FROM teams"
    (answer,) = answers(cluster.command("query", tmp_path, "--virtual-columns", "--as-stored"), [sql])
    assert [column[0].as_py() for column in answer.columns] == [10_000, 510_000]


def test_failures_are_clear(cluster, events, tmp_path):
    def failure(command):
        with pytest.raises(RuntimeError) as raised:
            run(command)
        return str(raised.value)

    data = shutil.copytree(events, tmp_path / "data")
    damaged = sorted(data.rglob("columns.psf"))[3]
    damaged.write_bytes(bytes(damaged.stat().st_size))
    message = failure(cluster.command("query", data, "SELECT MAX(name || '') FROM events"))
    assert f"{damaged}: column " in message and "\\" not in message, message
    for sql in [
        "WITH RECURSIVE r AS (SELECT id FROM events UNION ALL SELECT id FROM r WHERE id < 0) SELECT * FROM r",
        "SELECT SUM(id) FILTER (WHERE kind = 1) OVER (ORDER BY id) FROM events",
        "SELECT LAG(amount) IGNORE NULLS OVER (ORDER BY id) FROM events",
        "SELECT LAG(id) OVER (ORDER BY id), LAG(id) OVER (ORDER BY id DESC) FROM events",
        f"SELECT COUNT(*) FROM (SELECT id FROM events WHERE kind > 1 LIMIT {2**32 + 2})",
        f"SELECT id FROM events WHERE kind > 1 OFFSET {2**32 + 2}",
    ]:
        assert "run it on one machine" in failure(cluster.command("query", events, sql))
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        nowhere = f"http://127.0.0.1:{unused.getsockname()[1]}"
        assert f"the scheduler at {nowhere}: Connection refused" in failure(
            [BALLISTA, "query", "--scheduler", nowhere, events, "SELECT * FROM events"]
        )
    assert "secret" not in failure([BALLISTA, "query", "--scheduler", "http://me:secret@127.0.0.1", events, "SELECT 1"])
    assert "needs --external-host" in failure([BALLISTA, "scheduler", "--bind", "0.0.0.0"])
