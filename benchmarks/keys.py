"""Many keys: how fast reports are made, and what a million of them cost."""

from functools import partial

import polars as pl

from benchmarks import data
from benchmarks.releases import FIRST_RELEASE, LAST_RELEASE, at_commit, compared
from benchmarks.timing import MODEL, SPEC, Bench, bbstream, peer, row, unique
from benchmarks.topics import create, fill
from tools.broker import Broker

_KEYS, _PEERS_KEYS, _MILLION = 100_000, 5_000, 1_000_000


def run(bench: Bench) -> None:
    _reports(bench)
    events = data.events(2 * _MILLION, _MILLION)
    _million_from_a_file(bench, events)
    with Broker() as broker:
        _million_on_kafka(bench, events, broker.address)


def _reports(bench: Bench) -> None:
    """The peer gets fewer keys, and its start-up is taken off its time. Ours is not."""
    counts = data.counts(data.events(30 * _KEYS, _KEYS))
    commands = {}
    for name, size in (("ours", _KEYS), ("peer", _PEERS_KEYS), ("start-up", 0)):
        chosen = dict(list(counts.items())[:size])
        rows = (f"{service},{successes},{n}\n" for service, (successes, n) in chosen.items())
        (bench.folder / f"{name}.csv").write_text("service,k,m\n" + "".join(rows))
        ours = bbstream(f"counts k of m; by service; {MODEL}", "ours.csv")
        command = ours if name == "ours" else peer("conjugate_reports", f"{name}.csv")
        commands[name] = partial(bench.process, command, chosen)
    costs = bench.in_turn(commands)
    rate = _KEYS / costs["ours"].seconds
    theirs = _PEERS_KEYS / (costs["peer"].seconds - costs["start-up"].seconds)
    beside = f"conjugate-models, one Beta: {theirs:,.0f}/s"
    row("reports for 100,000 keys", f"{rate:,.0f}/s", beside, f"{rate / theirs:.0f}x", "100x")


def _million_from_a_file(bench: Bench, events: pl.DataFrame) -> None:
    events.write_ndjson(bench.folder / "million.jsonl")
    ours = bbstream(SPEC, "million.jsonl")
    commands = {"ours": ours, FIRST_RELEASE: at_commit(FIRST_RELEASE, bench.folder, ours)}
    count = partial(bench.process, expected=data.counts(events))
    costs = bench.in_turn({name: partial(count, each) for name, each in commands.items()})
    cells = compared(costs["ours"], FIRST_RELEASE, costs[FIRST_RELEASE])
    row("1M keys, from a file", *cells, "at most 1x its time; under 1 GB")


def _million_on_kafka(bench: Bench, events: pl.DataFrame, brokers: str) -> None:
    topic = create(brokers, unique("million"))
    fill(brokers, topic, events.unique("service"))
    command = bbstream(SPEC, f"kafka:{topic}", "--brokers", brokers, "--until-end", "--to")
    ours = [*command, f"kafka:{topic}-out"]
    theirs = at_commit(LAST_RELEASE, bench.folder, [*command, f"kafka:{topic}-theirs"])
    runs: dict[str, list[str]] = {"1M keys, Kafka to Kafka": []}
    for client in ("kafka-python", "confluent"):
        runs[f"restart with 1M keys in the state topic, {client}"] = ["--kafka-client", client]
    for work, options in runs.items():
        cost, before = (bench.process([*each, *options]) for each in (ours, theirs))
        row(work, *compared(cost, LAST_RELEASE, before), "at most 1.1x; under 1 GB")
