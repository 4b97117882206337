"""Prometheus metrics for the pipelines that this replica runs."""

import threading
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from weakref import WeakKeyDictionary

from prometheus_client.core import Metric
from prometheus_client.registry import Collector

from bbstream.runtime.labels import label_names, label_value
from bbstream.runtime.pipeline import Pipeline
from bbstream.serving.http.queries import last_reports, numbers_in
from bbstream.serving.registry import PipelineRegistry, Running
from bbstream.spec.columns import report_columns
from bbstream.spec.conditions import ALERT_STATES

_MOST_NUMBERS = 50  # the most exported for one measure, since `predictive` may have 1,000
_OUR_LABELS = ("spec", "field", "alert", "state")
_RECORD_COUNTS = ("accepted", "filtered", "rejected", "tombstones")
FAMILIES = {
    **{kind: ("counter", f"Input records: {kind}.") for kind in _RECORD_COUNTS},
    "up": ("gauge", "Whether a spec that is this replica's to run is running."),
    "healthy": ("gauge", "Whether an outage in the spec's input would page every receiver."),
    "catching_up": ("gauge", "Whether it is still reading the backlog that it found at its start."),
    "over_limit": ("counter", "Events rejected by a limit, such as --max-keys."),
    "keys": ("gauge", "Keys in memory."),
    "misfits": ("gauge", "Signs that the spec doesn't fit its input. The log names them."),
    "units_waiting": ("gauge", "Units that are not counted until `within` has passed."),
    "units_mixed": ("gauge", "Units that have had trials in several arms."),
    "lag": ("gauge", "Records not yet read."),
    "stalled_seconds": ("gauge", "How long one `partition` has kept every window open, or 0."),
    "alerts_firing": ("gauge", "Keys for which the `alert` is firing."),
    "pages_owed": ("gauge", "Notifications that receivers have not yet taken."),
    "pages_dropped": (
        "counter",
        "Notifications that a receiver refused, or that there was no room for.",
    ),
    "reloads": ("counter", "Edits of the spec, by `result`."),
    "revision_info": ("gauge", "The `revision` of the spec in force."),
    "commit_seconds": ("summary", "Time in commits."),
    "report": ("gauge", "The number named `field` in a key's last report."),
    "alert": ("gauge", "1 for the `state` that a key's `alert` is in, and 0 for the others."),
    "keys_left_out": ("gauge", "Keys past --http-keys, which have no series."),
}

# A family, the suffix of the sample's name, its labels and its value.
_Sample = tuple[str, str, dict[str, str], float]


class Metrics(Collector):
    """Exports series for up to `most_keys` keys of each spec, or for no key if that is None."""

    def __init__(self, registry: PipelineRegistry, most_keys: int | None) -> None:
        self._registry = registry
        self._most_keys = most_keys
        self._records: WeakKeyDictionary[Pipeline, Counter[str]] = WeakKeyDictionary()
        self._lock = threading.Lock()

    def collect(self) -> Iterator[Metric]:
        families: dict[str, Metric] = {}
        infos = {each.name: each for each in reversed(self._registry.pipelines())}
        for name, info in infos.items():
            samples: list[_Sample] = []
            if info.owner_url is None and info.status != "skipped":
                status = info.running.pipeline.status if info.running else None
                samples.append(("up", "", {}, bool(status and status.is_working)))
                samples.append(("healthy", "", {}, bool(status and status.is_healthy)))
            if info.pages_owed is not None:
                samples.append(("pages_owed", "", {}, info.pages_owed))
            if info.running:
                samples += (*self._health(info.running.pipeline), *self._keys(info.running))
            for family, suffix, labels, value in samples:
                kind, text = FAMILIES[family]
                metric = families.get(family) or Metric(f"bbstream_{family}", text, kind)
                families[family] = metric
                metric.add_sample(metric.name + suffix, {"spec": name} | labels, value)
        return iter(families.values())

    def _health(self, pipeline: Pipeline) -> Iterator[_Sample]:
        status, watcher, spec = pipeline.status, pipeline.watcher, pipeline.spec
        # Export the highest counts so far. A lost commit lowers them, which looks like a restart.
        with self._lock:
            records = self._records.setdefault(pipeline, Counter())
            records |= Counter(status.records.by_name())
        yield from ((kind, "_total", {}, records[kind]) for kind in _RECORD_COUNTS)
        yield "over_limit", "_total", {}, status.over_limit_events
        yield "catching_up", "", {}, status.is_catching_up
        yield "keys", "", {}, status.keys
        yield "misfits", "", {}, len(status.input_warnings)
        if spec.trial:
            yield "units_waiting", "", {}, status.units.waiting
            yield "units_mixed", "", {}, status.units.mixed
        if status.progress.lag is not None:
            yield "lag", "", {}, status.progress.lag
        if spec.has_watermark:
            partition, seconds = status.stall or ("", 0)
            yield "stalled_seconds", "", {"partition": partition}, round(seconds)
        for alert in spec.alerts:
            yield "alerts_firing", "", {"alert": alert.name}, status.firing.get(alert.name, 0)
        if pipeline.endpoints.receivers:
            yield "pages_owed", "", {}, status.pages_owed
            yield "pages_dropped", "_total", {}, status.pages_dropped
        for result in ("applied", "refused", "broken"):
            yield "reloads", "_total", {"result": result}, watcher.reloads[result]
        yield "revision_info", "", {"revision": spec.revision}, 1
        yield "commit_seconds", "_count", {}, status.commits
        yield "commit_seconds", "_sum", {}, status.commit_seconds

    def _keys(self, running: Running) -> Iterator[_Sample]:
        cache, spec = running.cache, running.pipeline.spec
        if self._most_keys is None or not cache.is_loaded:
            return
        reports = last_reports(cache, cache.top_keys(self._most_keys))
        yield "keys_left_out", "", {}, max(0, len(cache) - len(reports))
        names = label_names(spec.key_names, _OUR_LABELS, "key_")
        columns = [column for column in report_columns(spec) if column.source]
        for key, report in reports.items():
            labels = dict(zip(names, map(label_value, key), strict=True))
            numbers = (numbers_in(c.name, report.get(c.name), c.parts) for c in columns)
            # Keep one number per name: `as` may repeat one, and a repeated series fails a scrape.
            by_field = dict(pair for each in numbers for pair in islice(each, _MOST_NUMBERS))
            for field, value in by_field.items():
                yield "report", "", labels | {"field": field}, value
            for alert, state in report.get("alerts", {}).items():
                for each in ALERT_STATES:
                    yield "alert", "", labels | {"alert": alert, "state": each}, each == state
