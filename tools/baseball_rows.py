"""Turns Pinot's baseball examples into a folder for each test table: configs, and JSON lines for each segment."""

import csv
import json
import sys
from pathlib import Path


def write_table(example: Path, table: str, segments: int) -> None:
    schema = json.loads((example / f"{example.name}_schema.json").read_text()) | {"schemaName": table}
    config = json.loads((example / f"{example.name}_offline_table_config.json").read_text()) | {"tableName": table}
    config["segmentsConfig"]["schemaName"] = table
    if example.name == "baseballStats":
        forward = {"compressionCodec": "LZ4", "rawIndexWriterVersion": 4}
        config["fieldConfigList"] = [{"name": "playerID", "encodingType": "RAW", "indexes": {"forward": forward}}]
        config["tableIndexConfig"] |= {"invertedIndexColumns": ["teamID"], "bloomFilterColumns": ["playerID"]}

    folder = Path(table)
    folder.mkdir()
    (folder / "schema.json").write_text(json.dumps(schema))
    (folder / "table.json").write_text(json.dumps(config))
    with next((example / "rawdata").glob("*.csv")).open(newline="") as file:
        rows = [json.dumps({name: value or None for name, value in row.items()}) for row in csv.DictReader(file)]
    size = -(-len(rows) // segments)
    for number in range(segments):
        (folder / f"{table}_{number}.jsonl").write_text("\n".join(rows[number * size : (number + 1) * size]))


examples = Path(sys.argv[1])
write_table(examples / "baseballStats", "baseballStats", 1)
write_table(examples / "baseballStats", "baseballStatsSplit", 4)
write_table(examples / "dimBaseballTeams", "dimBaseballTeams", 1)
