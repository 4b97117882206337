"""Judges a spec's `require` on events in memory, with the gate that `run` uses."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from bbstream.engine import MAX_KEYS, Engine
from bbstream.events.model import Events
from bbstream.events.reader import EventReader
from bbstream.runtime.gates import Gates
from bbstream.runtime.options import Options
from bbstream.spec.model import Spec


class Feed(NamedTuple):
    """The arguments of one call to `Engine.feed`."""

    events: Events
    now: int
    are_trials: bool = False


@dataclass(frozen=True)
class GateResult:
    """What a gate decided. The object is truthy if the gate passes."""

    objection: str | None  # why the gate fails, or None if it passes
    lines: tuple[str, ...]  # the verdict on each key, as the command prints it

    def __bool__(self) -> bool:
        return self.objection is None


def verdict_on(
    spec: Spec, feeds: Iterable[Feed], readers: Iterable[EventReader], max_keys: int = MAX_KEYS
) -> GateResult:
    """The gate's verdict on a run whose whole input is `feeds`, which were read by `readers`.

    As in a run, it fails if the baseline arm had no events, or a warning puts the counts in doubt.
    """
    gates = Gates(spec, Options())
    engine = Engine(gates.spec, max_keys=max_keys)
    gates.load(engine, {})

    def observe() -> None:
        for batch in engine.drain():
            gates.observe(batch)

    for events, now, are_trials in feeds:
        gates.see(engine.feed(events, now, are_trials=are_trials))
        observe()
    engine.finish()
    observe()
    verdict = gates.final_verdict()
    warnings = (each for reader in readers for each in reader.input_warnings())
    doubts = (f"the counts are in doubt: {each.text}" for each in warnings if each.closes_gate)
    objection = next(doubts, None) or verdict.objection or engine.missing_baseline
    return GateResult(objection, tuple(verdict.lines()))
