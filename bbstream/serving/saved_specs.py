"""Finds the spec that a pipeline has saved with its state, for when no file can be used."""

import logging
import re
import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import replace
from difflib import SequenceMatcher

from bbstream.connectors.kafka import Cluster
from bbstream.connectors.kafka.cluster import checked_topic_name
from bbstream.connectors.kafka.state_topic import (
    StateTopicReader,
    commits_so_far,
    may_be_state_topic,
    state_topic,
)
from bbstream.connectors.protocols import Stopped
from bbstream.engine import HEADER, saved_spec
from bbstream.errors import BbstreamError
from bbstream.runtime.session import IDLE_COMMIT_SECONDS
from bbstream.serving.homes import FOLDER, Homes, home_of, is_on_kafka
from bbstream.spec.model import Spec
from bbstream.spec.variables import expand

logger = logging.getLogger(__name__)

# These patterns pick single statements out of a spec that doesn't parse.
_NAME = re.compile(r'(?im)(?:^|;)\s*name[ \t]+(?:"([^"\n]+)"|([^\s;#"]+))[ \t\r]*(?:$|[;#])')
_FROM = re.compile(r'(?im)(?:^|;)\s*from[ \t]+kafka[ \t]+"')
_TO = re.compile(r'(?im)(?:^|;)\s*to[ \t]+kafka[ \t]+"([^"\n;]+)"')
_MIN_SIMILARITY = 0.7
_POLL_SECONDS = 0.05
_QUIET_SECONDS = 1.2 * IDLE_COMMIT_SECONDS


class SavedSpecs:
    """Searches for saved specs, each on its own thread, since a search reads a whole state topic.

    A search on Kafka waits until the cluster is connected, as a failed search is not tried again.
    """

    def __init__(self, cluster: Cluster, homes: Homes) -> None:
        self._cluster = cluster
        self._homes = homes

    def of_pipeline(self, name: str, home: str) -> Future[Spec | None]:
        if home == FOLDER:
            return self._search(lambda _: self._homes.saved_in_folder(name))
        return self._search(lambda cluster: _read(self._reach(cluster), state_topic(name, home)))

    def of_text(self, text: str, stem: str) -> Future[Spec | None]:
        """Find the saved spec of which `text`, in a file named `stem`, is a broken edit."""

        def find(cluster: Cluster) -> Spec | None:
            names_kafka = _FROM.search(text), _TO.search(text)
            if self._homes.options.state and not all(names_kafka):
                spec = self._closest_in_folder(text, stem)
                if spec or not any(names_kafka):
                    return spec
            return self._closest(text, stem, self._reach(cluster))

        return self._search(find)

    def _search(self, find: Callable[[Cluster], Spec | None]) -> Future[Spec | None]:
        found: Future[Spec | None] = Future()
        cluster = self._cluster.shared(lambda: found.cancelled() or self._cluster.stopping())

        def run() -> None:
            spec = None
            try:
                with suppress(Stopped):
                    spec = find(cluster)
            except BbstreamError as error:
                logger.error("A saved spec can't be read: %s", error)
            finally:
                with suppress(InvalidStateError):  # the search was cancelled
                    found.set_result(spec)

        threading.Thread(target=run, daemon=True).start()
        return found

    def _reach(self, cluster: Cluster) -> Cluster:
        """Wait until Kafka is connected. With `--state` the supervisor won't connect, so we do."""
        while not cluster.is_connected:
            if self._homes.options.state:
                with suppress(BbstreamError):
                    cluster.connect()
            _sleep(cluster, _POLL_SECONDS)
        return cluster

    def _closest_in_folder(self, text: str, stem: str) -> Spec | None:
        name, names = _names_in(text, stem)
        others = map(self._homes.saved_in_folder, names)
        return self._homes.saved_in_folder(name) or _most_like(text, others)

    def _closest(self, text: str, stem: str, cluster: Cluster) -> Spec | None:
        """The saved spec with the text's name and output topic, or else the most similar text."""
        name, names = _names_in(text, stem)
        to = _TO.search(text)
        topics = set(cluster.retry(cluster.topic_names, "list the topics"))
        spec = None
        if output := _output_in(text):
            topics &= {state_topic(each, output) for each in names}
            spec = _read(cluster, state_topic(name, output))
        if spec is None:
            saved = (_read(cluster, each) for each in topics if may_be_state_topic(each, names))
            if (spec := _most_like(text, saved)) is None:
                return None
        if not (self._homes.options.is_assigned or (to and _FROM.search(text))):
            # The file may be someone's test copy of a running spec, so wait until that spec stops.
            wait_until_nobody_runs(cluster, spec, _QUIET_SECONDS)
        return spec


def is_edit_of(spec: Spec, text: str, stem: str) -> bool:
    """Whether `text`, an unusable file named `stem`, looks like a broken edit of `spec`."""
    (name, names), output = _names_in(text, stem), _output_in(text)
    if spec.name not in names or (is_on_kafka(spec) and output not in (None, home_of(spec))):
        return False
    is_same_pipeline = name == spec.name and bool(output or not is_on_kafka(spec))
    return is_same_pipeline or _most_like(text, [spec]) is not None


def _names_in(text: str, stem: str) -> tuple[str, set[str]]:
    """Return the likeliest name of a spec that doesn't parse, and all the names it may have."""
    if stated := _NAME.search(text):
        return stated[1] or stated[2], {stated[1] or stated[2]}
    return stem, {stem, *re.findall(r"[\w.-]+", text)}


def _output_in(text: str) -> str | None:
    if to := _TO.search(text):
        with suppress(BbstreamError):  # the topic's name may be the broken part
            return checked_topic_name(expand(to[1]))
    return None


def _read(cluster: Cluster, topic: str) -> Spec | None:
    if not cluster.retry(lambda: cluster.topics([topic]), f"let us read {topic}"):
        return None
    reader = StateTopicReader(cluster, topic)
    reader.catch_up(is_owner=False)
    if HEADER not in reader.entries:
        return None
    spec = saved_spec(reader.entries)
    if not is_on_kafka(spec):
        return None  # the spec can't run alone, as its topics came from a command line
    # Ignore a spec that names another state topic, as when it ran with `--to` or other variables.
    return replace(spec, gated=()) if state_topic(spec.name, home_of(spec)) == topic else None


def _most_like(text: str, specs: Iterable[Spec | None]) -> Spec | None:
    """The spec whose words are closest to the text's, if it is close enough."""
    words = text.split()
    scores = [(SequenceMatcher(None, s.text.split(), words).ratio(), s) for s in specs if s]
    score, spec = max(scores, key=lambda pair: pair[0], default=(0, None))
    return spec if score >= _MIN_SIMILARITY else None


def wait_until_nobody_runs(cluster: Cluster, spec: Spec, seconds: float) -> None:
    """Wait until no copy of the pipeline has committed for this long. May raise `Stopped`."""
    before = None
    while before != (now := commits_so_far(cluster, spec.name, home_of(spec))):
        before = now
        _sleep(cluster, seconds)


def _sleep(cluster: Cluster, seconds: float) -> None:
    until = time.monotonic() + seconds
    while time.monotonic() < until:
        time.sleep(_POLL_SECONDS)
        if cluster.stopping():
            raise Stopped
