"""Which specs `serve` can run, and where each keeps its state.

A pipeline is identified by its name and its *home*. From Kafka to Kafka, the home is the topic of
its reports, and the state is on Kafka. Any other pipeline's home is a folder under `--state`.
"""

import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from bbstream.connectors.files.store import FolderStore
from bbstream.connectors.kafka import TopicStore
from bbstream.connectors.kafka.cluster import checked_topic_name
from bbstream.connectors.protocols import Store
from bbstream.engine import HEADER, saved_spec
from bbstream.errors import UsageError
from bbstream.runtime.io.endpoints import resolve
from bbstream.runtime.options import Options
from bbstream.runtime.pipeline import Pipeline
from bbstream.runtime.state_folders import served_folder
from bbstream.runtime.watcher import SpecWatcher
from bbstream.spec.addresses import Address
from bbstream.spec.edits import Edit, classify_edit
from bbstream.spec.model import Spec
from bbstream.spec.statements import EditKind
from bbstream.spec.variables import bind, expand

FOLDER = "(folder)"  # the home of every pipeline under --state. No topic can have this name
# Discard the reports of a spec with no `to`. They would flood standard output, the service's log.
_NOWHERE = Address("file", (os.devnull,))


def is_on_kafka(spec: Spec) -> bool:
    return bool(spec.source and spec.source.topics and spec.to and spec.to.topics)


def home_of(spec: Spec) -> str:
    """The output topic, or `FOLDER` unless Kafka to Kafka. An unset variable is a `UsageError`."""
    return expand(spec.to.topics[0]) if spec.to and is_on_kafka(spec) else FOLDER


def served_edit(old: Spec, new: Spec) -> Edit:
    """Classify an edit under `serve`, where counts in a folder are kept if `to` changes."""
    old, new = bind(old), bind(new)
    if is_on_kafka(old) != is_on_kafka(new):
        return Edit(EditKind.NEW_PIPELINE, ("from", "to"))
    if is_on_kafka(new) or old.to == new.to:
        return classify_edit(old, new)
    rest = classify_edit(replace(old, to=new.to), new)
    return Edit(EditKind.RESTART, ("to",)) if rest.keeps_counts else rest


@dataclass(frozen=True)
class Homes:
    options: Options  # of the `serve` command

    def why_skipped(self, spec: Spec) -> str | None:
        """Why this `serve` can't run a spec of this kind, or None if it can."""
        if spec.source is None or (spec.source.traits.is_path and "-" in spec.source.names):
            return "`serve` runs only specs whose `from` names Kafka, Prometheus or files."
        if not (is_on_kafka(spec) or self.options.state):
            return "Without --state DIR, `serve` runs only specs with `from kafka` and `to kafka`."
        return None

    def check(self, spec: Spec) -> None:
        """Raise `BbstreamError` for what would fail at once, such as a variable that is not set."""
        options = self.options_for(spec)
        endpoints = resolve(spec, options)
        for address in (endpoints.source, *endpoints.outputs.values()):
            for topic in address.topics:
                checked_topic_name(topic)
        for path in self._files_written(spec):
            if path.suffix == ".bbs":
                raise UsageError(f"{path} would be taken for a spec. Write somewhere else.")
        Pipeline(SpecWatcher(spec), options).close()

    def check_outputs(self, spec: Spec, others: Iterable[Spec]) -> None:
        """Raise `UsageError` if the spec would start writing to another pipeline's file.

        A pipeline cuts its files back to what it has committed, which would lose the other's lines.
        """
        if is_on_kafka(spec) or not (new := self._files_written(spec)):
            return
        if saved := self.saved_in_folder(spec.name):
            new -= self._files_written(replace(saved, folder=spec.folder))
        for other in others:
            if other.name != spec.name and (shared := new & self._files_written(other)):
                raise UsageError(
                    f"The spec {other.name} writes to {min(shared)} too. "
                    "Give each a file of its own."
                )

    def options_for(self, spec: Spec) -> Options:
        options = self.options
        if is_on_kafka(spec) or not (options.state and spec.source):
            return replace(options, state=None)
        has_times = spec.source.traits.is_stream
        return replace(
            options,
            state=served_folder(options.state, spec.name),
            to=None if spec.to else _NOWHERE,
            follow=spec.source.traits.is_path,
            since=options.since if has_times else None,
            alerts_since=options.alerts_since if has_times or spec.is_timed else None,
        )

    def store(self, spec: Spec, stopping: Callable[[], bool]) -> Store:
        """The pipeline's store. This works for a spec that can't start, given its name and home."""
        if folder := self.options_for(spec).state:
            return FolderStore(folder)
        return TopicStore(self.options.kafka.connect(stopping), spec.name, home_of(spec))

    def saved_in_folder(self, name: str) -> Spec | None:
        """The spec that the pipeline last ran with, if it has a folder and `serve` can run that."""
        folder = self.options.state and served_folder(self.options.state, name)
        is_there = folder and os.path.isdir(folder)  # noqa: PTH112 (Path's raises on a long name)
        entries = FolderStore(folder).follow() if folder and is_there else {}
        spec = replace(saved_spec(entries), gated=()) if HEADER in entries else None
        return spec if spec and spec.name == name and not self.why_skipped(spec) else None

    def _files_written(self, spec: Spec) -> set[Path]:
        with suppress(UsageError):
            outputs = resolve(spec, self.options_for(spec)).outputs.values()
            names = {each.names[0] for each in outputs if each.traits.is_path} - {"-"}
            return {path.resolve() for path in map(Path, names) if not path.is_char_device()}
        return set()
