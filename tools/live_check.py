"""Compares the CLI with the broker of the cluster that `live-check` started, on tables that have consuming rows."""

import json
import os
import random
import subprocess
import sys
import time
import urllib.request
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from typing import Any

CONTROLLER, BROKER, FEEDER = "http://localhost:9000", "http://localhost:8099", "http://localhost:9093"
PARTITIONS, ROWS_PER_SEGMENT, RELOADS = 2, 200, 12
TABLES = {"events": None, "latest": "FULL", "merged": "PARTIAL"}
QUERIES = [
    "SELECT sku, fruit, quantity, tags, ts FROM {} LIMIT 100000",
    "SELECT fruit, COUNT(*), SUM(quantity), MAX(ts) FROM {} WHERE quantity > 20 GROUP BY fruit LIMIT 100",
    "SELECT COUNT(*) FROM {}",
]
BINARY, CLUSTER_DIR = sys.argv[1:]
SOURCES = {
    "server": [f"{CLUSTER_DIR}/server", "--controller", CONTROLLER],
    "deep store": [f"{CLUSTER_DIR}/deepstore", "--controller", CONTROLLER],
    "downloads": [f"pinot+{CONTROLLER}"],
}


def call(method: str, url: str, body: object = "") -> bytes:
    text = body if isinstance(body, str) else json.dumps(body)
    request = urllib.request.Request(url, text.encode(), {"Content-Type": "application/json"}, method=method)
    with urllib.request.urlopen(request, timeout=60) as reply:
        return bytes(reply.read())


def table_config(table: str, inverted: list[str]) -> dict[str, Any]:
    stream = {
        "streamType": "kafka",
        "stream.kafka.topic.name": table,
        "stream.kafka.broker.list": "localhost:9092",
        "stream.kafka.consumer.type": "lowlevel",
        "stream.kafka.consumer.prop.auto.offset.reset": "smallest",
        "stream.kafka.consumer.factory.class.name": "org.apache.pinot.plugin.stream.kafka20.KafkaConsumerFactory",
        "stream.kafka.decoder.class.name": "org.apache.pinot.plugin.stream.kafka.KafkaJSONMessageDecoder",
        "stream.kafka.fetch.timeout.millis": "500",
        "realtime.segment.flush.threshold.rows": str(ROWS_PER_SEGMENT),
    }
    config: dict[str, Any] = {
        "tableName": table,
        "tableType": "REALTIME",
        "segmentsConfig": {"schemaName": table, "replicasPerPartition": "1", "timeColumnName": "ts"},
        "tenants": {},
        "metadata": {},
        "tableIndexConfig": {"streamConfigs": stream, "invertedIndexColumns": inverted, "nullHandlingEnabled": True},
    }
    if mode := TABLES[table]:
        strategies = {"partialUpsertStrategies": {"quantity": "INCREMENT"}} if mode == "PARTIAL" else {}
        config["upsertConfig"] = {"mode": mode, **strategies}
        config["routing"] = {"instanceSelectorType": "strictReplicaGroup"}
    return config


def create(table: str) -> None:
    schema = {
        "schemaName": table,
        "dimensionFieldSpecs": [
            {"name": "sku", "dataType": "STRING"},
            {"name": "fruit", "dataType": "STRING"},
            {"name": "tags", "dataType": "STRING", "singleValueField": False},
        ],
        "metricFieldSpecs": [{"name": "quantity", "dataType": "INT"}],
        "dateTimeFieldSpecs": [
            {"name": "ts", "dataType": "LONG", "format": "1:MILLISECONDS:EPOCH", "granularity": "1:MILLISECONDS"}
        ],
        "primaryKeyColumns": ["sku"],
    }
    call("PUT", f"{FEEDER}/topics/{table}/{PARTITIONS}")
    call("POST", f"{CONTROLLER}/schemas", schema)
    call("POST", f"{CONTROLLER}/tables", table_config(table, []))


def feed(table: str, rows: int, rng: random.Random) -> None:
    """Sends rows to each partition. Keys repeat, and times are few, so that there are late rows and ties."""
    for partition in range(PARTITIONS):
        messages = (
            {
                "sku": f"sku-{partition}-{rng.randrange(150)}",
                "fruit": rng.choice(["apple", "fig", "lime", "pêche"]),
                "tags": rng.sample(["a", "b", "c"], rng.randint(1, 3)),
                "quantity": rng.randrange(100),
                "ts": 1_704_067_200_000 + rng.randrange(30) * 1000,
            }
            for _ in range(rows)
        )
        call("POST", f"{FEEDER}/topics/{table}/{partition}", "\n".join(map(json.dumps, messages)))


def canonical(rows: list[list[Any]]) -> list[str]:
    """The broker gives sums and maxima as doubles."""
    return sorted(json.dumps([float(cell) if isinstance(cell, int) else cell for cell in row]) for row in rows)


def broker(sql: str) -> list[str]:
    reply = json.loads(call("POST", f"{BROKER}/query/sql", {"sql": sql}))
    return canonical(reply.get("resultTable", {}).get("rows", []))


def ours(source: str, sql: str) -> list[str] | str:
    """The rows, or the error."""
    command = [BINARY, "query", *SOURCES[source], sql, "--format", "ndjson", "--nulls", "defaults"]
    environment = {**os.environ, "DATAFUSION_PINOT_CACHE_DIR": f"{CLUSTER_DIR}/cache"}
    result = subprocess.run(command, capture_output=True, text=True, env=environment, timeout=120)
    if result.returncode not in (0, 1):
        sys.exit(f"{source}: {sql}: exit status {result.returncode}: {result.stderr}")
    if result.returncode:
        return result.stderr.strip()
    return canonical([list(json.loads(line).values()) for line in result.stdout.splitlines()])


def await_rows(table: str, rows: int) -> None:
    deadline = time.monotonic() + 120
    while broker(f"SELECT COUNT(*) FROM {table} OPTION(skipUpsert=true)") != canonical([[rows]]):
        if time.monotonic() > deadline:
            sys.exit(f"{table} did not reach {rows} rows")
        time.sleep(0.5)


def reload_all() -> None:
    """Adds and drops indexes, so that the server rewrites each segment's files."""
    for turn in range(RELOADS):
        for table in TABLES:
            call("PUT", f"{CONTROLLER}/tables/{table}", table_config(table, [] if turn % 2 else ["fruit", "tags"]))
            call("POST", f"{CONTROLLER}/segments/{table}/reload?type=REALTIME")
        time.sleep(1.5)


def compare(expected: dict[str, list[str]], sources: list[str], may_refuse: bool) -> Counter[str]:
    outcomes: Counter[str] = Counter()
    for sql, rows in expected.items():
        for source in sources:
            answer = ours(source, sql)
            if isinstance(answer, str) and may_refuse:
                outcomes[answer] += 1
            elif answer == rows:
                outcomes["same as the broker"] += 1
            else:
                found = answer if isinstance(answer, str) else sorted(set(answer) ^ set(rows))[:6]
                sys.exit(f"{source}: {sql}: differs from the broker: {found}")
    return outcomes


def main() -> None:
    rng, sent = random.Random(1), 0
    for table in TABLES:
        create(table)
    for stage, rows in [("consuming rows only", 37), ("committed and consuming rows", 3 * ROWS_PER_SEGMENT + 11)]:
        sent += rows * PARTITIONS
        for table in TABLES:
            feed(table, rows, rng)
        for table in TABLES:
            await_rows(table, sent)
        expected = {sql.format(table): broker(sql.format(table)) for table in TABLES for sql in QUERIES}
        if not all(expected.values()):
            sys.exit("the broker gave no rows to compare with")
        print(f"{stage}: {dict(compare(expected, list(SOURCES), may_refuse=False))}", flush=True)

    with ThreadPoolExecutor() as pool:
        reloads, outcomes = pool.submit(reload_all), Counter[str]()
        while not reloads.done():
            outcomes += compare(expected, ["server"], may_refuse=True)
        reloads.result()
    print(f"during reloads: {dict(outcomes)}")
    time.sleep(3)
    print(f"after reloads: {dict(compare(expected, list(SOURCES), may_refuse=False))}")


if __name__ == "__main__":
    main()
