"""DuckDB's bare group-by count over a log, told to skip bad lines."""

import json
import sys

import duckdb

LINES = "read_csv($1, columns={line: 'text'}, delim='\x01', quote='', header=false)"
SOURCES = {
    "json": "select service, http.status as status from read_ndjson($1, ignore_errors=true)",
    "combined": rf"""select unnest(regexp_extract(
        line, '^\S+ \S+ (\S+) \[[^\]]+\] "[^"]*" (\d+) ', ['service', 'status'])) from {LINES}""",
    "logfmt": rf"""select regexp_extract(line, ' service=(\S+)', 1) as service,
        regexp_extract(line, ' status=(\d+)', 1) as status from {LINES}""",
}

form, path = sys.argv[1:]
query = (
    f"select service, count_if(status::int < 500), count(status) from ({SOURCES[form]}) group by 1"
)
for service, successes, n in duckdb.execute(query, [path]).fetchall():
    if n:
        print(json.dumps({"key": {"service": service}, "successes": successes, "n": n}))
