"""What spans cost at full history, and whether `forget` keeps a pipeline flat."""

import subprocess
import sys
import time

import numpy as np
import orjson
import polars as pl

import bbstream as library
from bbstream.engine import key_of
from bbstream.runtime.checkpoint import Checkpoint
from bbstream.runtime.state import export_lines
from benchmarks.releases import LAST_RELEASE, at_commit, compared
from benchmarks.timing import Bench, bbstream, row, unique
from benchmarks.topics import create, fill
from tools.broker import Broker

_SERVICES, _HISTORY, _STEPS = 1000, 30 * 1440, 120
_BASE = "counts ok of total; by service; time ts; window 1m grace 0s; objective 99.9%\n"
_SPANS = f"""{_BASE}prior jeffreys
    report burn over 1h, burn over 6h, burn over 3d, budget_left over 30d
    alert page when P(burn > 14.4) over 1h > 0.9 and P(burn > 14.4) over 5m > 0.5 or
        P(burn > 6) over 6h > 0.95 and P(burn > 6) over 30m > 0.5
    alert ticket when P(burn > 1) over 3d > 0.99 and P(burn > 1) over 6h > 0.5
"""
_CHURN = f"""{_BASE}prior uniform; forget after 2m; report burn over 2m
    alert page when failures > 0 until successes > 1e6
"""


def run(bench: Bench) -> None:
    with Broker() as broker:
        _full_history(bench, broker.address)
        _churn(bench, broker.address)


def _events(minutes: np.ndarray, services: np.ndarray) -> pl.DataFrame:
    random = np.random.default_rng(1)
    totals = random.poisson(1000, len(minutes))
    oks = totals - random.binomial(totals, 0.0005)
    table = pl.DataFrame({"ts": minutes * 60, "service": services, "ok": oks, "total": totals})
    return table.with_columns(pl.col("service").cast(pl.String))


def _export(until: int) -> bytes:
    """One service's state after 30 days, as that of each of them."""
    evaluator = library.Evaluator(library.parse(_SPANS), live=True)
    evaluator.feed(_events(np.arange(until - _HISTORY, until), np.zeros(_HISTORY, int)))
    entries = dict([Checkpoint([]).entry()])
    for name, value in orjson.loads(evaluator.snapshot()).items():
        for service in range(_SERVICES) if key_of(name) else [0]:
            entries[name.replace('["0"]', f'["{service}"]')] = orjson.dumps(value)
    return b"".join(export_lines(entries))


def _state(action: str, spec: str, *arguments: str, given: bytes = b"") -> bytes:
    command = [sys.executable, "-m", "bbstream", "state", action, "-e", spec, *arguments]
    return subprocess.run(command, input=given, capture_output=True, check=True).stdout


def _ends(brokers: str, topic: str, output: str = "out") -> tuple[str, ...]:
    return f"kafka:{topic}", "--to", f"kafka:{topic}-{output}", "--brokers", brokers


def _full_history(bench: Bench, brokers: str) -> None:
    now = int(time.time() // 60) - _STEPS - 60
    topic = create(brokers, unique("spans"), partitions=1)
    _state("import", _SPANS, *_ends(brokers, topic), "--since", "1h", given=_export(now))
    command = bbstream(_SPANS, *_ends(brokers, topic), "--until-end")
    idle = bench.process(command)
    minutes = np.repeat(np.arange(now, now + _STEPS), _SERVICES)
    fill(brokers, topic, _events(minutes, np.tile(np.arange(_SERVICES), _STEPS)))
    busy = bench.process(command)
    step = (busy.seconds - idle.seconds) / _STEPS
    work = "1,000 services with 30 days of spans, Kafka to Kafka"
    row(work, f"{step:.2f} s a step, {busy.megabytes:.0f} MB", "", "", "0.5 s, 500 MB")
    for client in ("kafka-python", "confluent"):
        cost = bench.process([*command, "--kafka-client", client])
        work = f"restart after {_STEPS} more steps, with no compaction, {client}"
        row(work, f"{cost.seconds:.0f} s, {cost.megabytes:.0f} MB", "", "", "30 s")


def _churn(bench: Bench, brokers: str) -> None:
    for keys in (200_000, 800_000):  # with fewer, memory has not yet levelled off
        topic = create(brokers, unique("churn"), partitions=1)
        services = np.arange(keys)
        fill(brokers, topic, _events(int(time.time() // 60) - 9000 + services // 100, services))
        cost = bench.process(bbstream(_CHURN, *_ends(brokers, topic), "--until-end"))
        theirs = bbstream(_CHURN, *_ends(brokers, topic, "theirs"), "--until-end")
        before = bench.process(at_commit(LAST_RELEASE, bench.folder, theirs))
        entries = int(_state("export", _CHURN, *_ends(brokers, topic)).split()[-1])
        work = f"{keys:,} keys that come and go, with `forget`, which leave {entries:,} entries"
        row(work, *compared(cost, LAST_RELEASE, before), "flat; at most 1.1x")
