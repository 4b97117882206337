"""Counting from files of flat events."""

from functools import partial

from benchmarks import data
from benchmarks.releases import LAST_RELEASE, at_commit, compared
from benchmarks.timing import SPEC, Bench, Cost, bbstream, peer, row

_VARIANTS = {
    "`where`": 'where region != "nowhere"',
    "`window 15m every 1m`": "time ts; window 15m every 1m",
    "`emit every 1000 events`": "emit every 1000 events",
}


def run(bench: Bench) -> None:
    costs = _measure(bench)
    ours, many = costs["json"], f"{bench.events / 1e6:g}M"

    def speed(name: str, target: str) -> None:
        ratio = f"{costs[name].seconds / ours.seconds:.1f}x its speed"
        row(f"{many} JSON lines", _time(ours), f"{name}: {_time(costs[name])}", ratio, target)

    def time(work: str, name: str, beside: str, other: str, target: str) -> None:
        ratio = f"{costs[name].seconds / costs[other].seconds:.2f}x its time"
        row(work, _time(costs[name]), f"{beside}: {_time(costs[other])}", ratio, target)

    speed("River", "3x")
    speed("Bytewax", "5x")
    time(f"{many} JSON lines", "json", "DuckDB", "DuckDB json", "at most 2x")
    time(f"{many} CSV rows", "csv", "DuckDB", "DuckDB csv", "at most 2x")
    for name in _VARIANTS:
        time(f"with {name}", name, "the plain run", "json", "")
    tenth = costs["tenth"]
    row(
        "10x the events",
        f"{_time(ours)}, {ours.megabytes:.0f} MB",
        f"a tenth: {_time(tenth)}, {tenth.megabytes:.0f} MB",
        f"{ours.seconds / tenth.seconds:.1f}x time, {ours.megabytes / tenth.megabytes:.2f}x memory",
        "at most 11x and 1.1x; under 300 MB",
    )


def run_beside_release(bench: Bench) -> None:
    """The same work as `run`, with the last release in place of the peers."""
    for name, (command, counts) in _our_runs(bench).items():
        commands = {"now": command, "before": at_commit(LAST_RELEASE, bench.folder, command)}
        costs = bench.in_turn({k: partial(bench.process, v, counts) for k, v in commands.items()})
        row(name, *compared(costs["now"], LAST_RELEASE, costs["before"]), "at most 1.1x")


def _measure(bench: Bench) -> dict[str, Cost]:
    commands = _our_runs(bench)
    counts = commands["json"][1]
    commands |= {
        "DuckDB json": (peer("duckdb_count", "all.jsonl"), counts),
        "DuckDB csv": (peer("duckdb_count", "all.csv"), counts),
        "River": (peer("river_loop", "all.jsonl"), counts),
        "Bytewax": (peer("bytewax_flow", "all.jsonl"), counts),
    }
    return bench.in_turn({name: partial(bench.process, *run) for name, run in commands.items()})


def _our_runs(bench: Bench) -> dict[str, tuple[list[str], data.Counts | None]]:
    """Writes the input. Returns each command, and the counts that it must report."""
    events = data.events(bench.events)
    tenth, counts = events.head(bench.events // 10), data.counts(events)
    events.write_ndjson(bench.folder / "all.jsonl")
    events.write_csv(bench.folder / "all.csv")
    tenth.write_ndjson(bench.folder / "tenth.jsonl")
    commands = {
        "json": (bbstream(SPEC, "all.jsonl"), counts),
        "csv": (bbstream(SPEC, "all.csv"), counts),
        "tenth": (bbstream(SPEC, "tenth.jsonl"), data.counts(tenth)),
    }
    for name, more in _VARIANTS.items():
        commands[name] = (
            bbstream(f"{SPEC}; {more}", "all.jsonl"),
            None if "window" in more else counts,
        )
    return commands


def _time(cost: Cost) -> str:
    return f"{cost.seconds:.2f} s"
