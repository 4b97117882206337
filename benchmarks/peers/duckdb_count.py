"""DuckDB's bare group-by count, with no posterior."""

import json
import sys

import duckdb

read = duckdb.read_csv if sys.argv[1].endswith(".csv") else duckdb.read_json
for service, successes, n in read(sys.argv[1]).aggregate("service, sum(ok), count(*)").fetchall():
    print(json.dumps({"key": {"service": service}, "successes": successes, "n": n}))
