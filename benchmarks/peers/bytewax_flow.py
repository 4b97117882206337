"""A Bytewax dataflow that counts by key, with no posterior."""

import sys

import bytewax.operators as op
import orjson
from bytewax.connectors.files import FileSource
from bytewax.connectors.stdio import StdOutSink
from bytewax.dataflow import Dataflow
from bytewax.testing import run_main


def keyed(line):
    event = orjson.loads(line)
    return event["service"], (event["ok"], 1)


def report(item):
    service, (successes, n) = item
    return orjson.dumps({"key": {"service": service}, "successes": successes, "n": n}).decode()


flow = Dataflow("count")
events = op.map("parse", op.input("read", flow, FileSource(sys.argv[1], batch_size=10_000)), keyed)
counts = op.reduce_final("count", events, lambda a, b: (a[0] + b[0], a[1] + b[1]))
op.output("print", op.map("report", counts, report), StdOutSink())
run_main(flow)
