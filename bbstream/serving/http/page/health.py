"""Reasons to doubt a pipeline even if no alert fires, and the status page's headline."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from bbstream.runtime.gates.verdict import MAX_REJECTED
from bbstream.runtime.status import one_line
from bbstream.serving.registry import Running
from bbstream.spec.durations import SECOND, UNITS, format_length
from bbstream.spec.model import Spec
from bbstream.text import counted, printable, sentence

_FRESH = 5 * UNITS["m"]
_LONGEST_REASON = 300
_STARTING = "It is starting, and judges nothing yet."
# For each status but `running`: its tone (the page's colour), and what it means for the reader.
_STATUSES = {
    "catching up": ("warn", "It is still reading its backlog, so its alerts are late."),
    "starting": ("warn", _STARTING),
    "loading": ("warn", _STARTING),
    "waiting": ("warn", "No replica runs it yet, so it raises no alert."),
    "skipped": ("warn", "It is not being run, so it raises no alert."),
    "unreachable": ("bad", "It can't reach its input or its saved state, so it raises no alert."),
    "failed": ("bad", "It has stopped with an error, so it raises no alert."),
    "broken": ("bad", "Its file can't be used, so it raises no alert."),
    "unknown": ("bad", "Its replica doesn't answer, so its alerts are not known."),
}


def doubts(running: Running) -> Iterator[str]:
    """Reasons not to trust the pipeline's figures, beyond the API's `status` and `error`."""
    status, cache = running.pipeline.status, running.cache
    rejected, records = cache.intake.rejects
    if rejected > MAX_REJECTED * records:
        yield (
            f"It rejects {rejected / records:.0%} of its input: {rejected:,} of the last "
            f"{records:,} records. The latest: {printable(cache.intake.reason[:_LONGEST_REASON])}"
        )
    elif (trouble := status.trouble) and status.is_working and not status.stall:
        yield sentence(trouble.text)
    if not status.is_working and status.progress.why:
        yield sentence(one_line(status.progress.why))
    if (newest := cache.intake.newest) is None:
        yield "It has counted no event since it started."
    elif (age := cache.clock.now() - newest) > stale_after(running.pipeline.spec):
        yield f"Its newest event is {rough_age(age)} old, so it can't tell how things are now."
    elif not len(cache):
        yield "It has made no report yet."
    if status.is_receiver_failing:
        yield f"Its pages are not reaching a receiver, and {status.pages_owed:,} are waiting."


def stale_after(spec: Spec) -> int:
    """The age from which an event or a report no longer shows how things are now."""
    return max(_FRESH, 2 * spec.window.step + spec.window.grace) if spec.window else _FRESH


@dataclass(frozen=True)
class PipelineHealth:
    """One pipeline, as the page shows it."""

    summary: dict[str, Any]  # as in /api/specs
    view: dict[str, Any]  # the pipeline's view: {} if not running, or just `error` if unanswered

    @property
    def name(self) -> str:
        return str(self.summary["name"])

    @property
    def problems(self) -> list[str]:
        status = self.summary["status"]
        found = [] if status == "running" else [_STATUSES.get(status, _STATUSES["unknown"])[1]]
        if "error" in self.view and not found:
            found.append(f"Its figures can't be read: {self.view['error']}.")
        return [*found, *self.view.get("doubts", ())]

    @property
    def tone(self) -> str:
        if (status := self.summary["status"]) != "running":
            return _STATUSES.get(status, _STATUSES["unknown"])[0]
        return "warn" if self.problems or self.summary["error"] else "good"

    @property
    def word(self) -> str:
        status = str(self.summary["status"])
        return "in doubt" if status == "running" and self.tone != "good" else status

    @property
    def alerts(self) -> Counter[str]:
        """How many of its keys' alerts are in each state."""
        return Counter(self.view.get("alerts") or {"firing": sum(self.summary["firing"].values())})


class Headline(NamedTuple):
    tone: str  # "bad", "warn", "good", or "plain" for news that is neither good nor bad
    text: str
    details: Sequence[str] = ()
    firing: int = 0


def headline(pipelines: Sequence[PipelineHealth], error: str | None) -> Headline:
    """The headline, worst news first. `error` is what is wrong with the whole process."""
    alerts = sum((each.alerts for each in pipelines), Counter[str]())
    tones = Counter(each.tone for each in pipelines)
    closed = sum(not each.view["gate"]["passes"] for each in pipelines if each.view.get("gate"))
    news = [
        (tone, f"{counted(count, noun)} {state}")
        for tone, count, noun, state in (
            ("bad", alerts["firing"], "alert", "firing"),
            ("bad", tones["bad"], "pipeline", "not working"),
            ("bad", bool(error), "replica", "in trouble"),
            ("warn", tones["warn"], "pipeline", "in doubt"),
            ("warn", alerts["no_data"], "alert", "with no data"),
            ("warn", alerts["pending"], "alert", "pending"),
            ("warn", closed, "gate", "closed"),
        )
        if count
    ]
    if news:
        return Headline(*news[0], [text for _, text in news[1:]], alerts["firing"])
    if not pipelines:
        return Headline("warn", "Nothing is being watched", ["there is no spec"])
    working = f"{counted(len(pipelines), 'pipeline')} running on fresh events"
    if not any(each.view["has_alerts"] for each in pipelines):
        return Headline("plain", "No alerts are set", [working])
    return Headline("good", "No alerts firing", [working])


def key_headline(pipeline: PipelineHealth, row: dict[str, Any]) -> Headline:
    """A key's headline. It is good only if the pipeline is well and a fresh report has events."""
    for tone, state in (("bad", "firing"), ("warn", "no_data"), ("warn", "pending")):
        if names := [each["name"] for each in row["alerts"] if each["state"] == state]:
            text = f"{state.replace('_', ' ').capitalize()}: {', '.join(names)}"
            return Headline(tone, text, firing=len(names) * (state == "firing"))
    if pipeline.tone != "good":
        return Headline("warn", "In doubt" if pipeline.word == "in doubt" else "Not known")
    if (gate := pipeline.view["gate"]) and not gate["passes"]:
        return Headline("warn", "The gate is closed")
    if not (row["rate"] and row["is_current"]):
        return Headline("plain", "No recent report" if row["rate"] else "No recent events")
    if row["shortfall"]:
        return Headline("warn", row["shortfall"])
    if gate:
        return Headline("good", "The gate passes")
    if said := row["verdict"]:
        return Headline(said["tone"], said["words"])
    if pipeline.view["has_alerts"]:
        return Headline("good", "No alerts firing")
    return Headline("plain", "No alerts are set")


def rough_age(microseconds: int) -> str:
    unit = UNITS["m"] if microseconds >= 2 * UNITS["m"] else SECOND
    return format_length(max(0, microseconds) // unit * unit)
