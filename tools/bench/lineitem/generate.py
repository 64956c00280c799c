"""TPC-H lineitem in eight parts by ship date for each scale factor, as a Pinot table is laid out. Dates are days."""

import subprocess
import sys
import tempfile

import duckdb

SCALE = int(sys.argv[1])
PARTS = 8 * SCALE

with tempfile.TemporaryDirectory() as scratch:
    options = ["-s", str(SCALE), "--tables", "lineitem", "--output-dir", scratch]
    subprocess.run(["tpchgen-cli", "parquet", *options], check=True)
    duckdb.sql(f"""
        CREATE TABLE source AS
        SELECT l_orderkey, l_partkey::INT l_partkey, l_suppkey::INT l_suppkey, l_linenumber::INT l_linenumber,
            l_quantity::INT l_quantity, l_extendedprice::DOUBLE l_extendedprice, l_discount::DOUBLE l_discount,
            l_tax::DOUBLE l_tax, l_returnflag, l_linestatus,
            (l_shipdate - DATE '1970-01-01')::INT l_shipdate, (l_commitdate - DATE '1970-01-01')::INT l_commitdate,
            (l_receiptdate - DATE '1970-01-01')::INT l_receiptdate, l_shipinstruct, l_shipmode, l_comment,
            ntile({PARTS}) OVER (ORDER BY l_shipdate, l_orderkey, l_linenumber) part
        FROM '{scratch}/lineitem.parquet'""")
for part in range(1, PARTS + 1):
    rows = f"SELECT * EXCLUDE part FROM source WHERE part = {part} ORDER BY l_shipdate, l_orderkey, l_linenumber"
    duckdb.sql(f"COPY ({rows}) TO 'part-{part}.parquet'")
