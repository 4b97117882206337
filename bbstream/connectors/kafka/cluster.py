"""The admin connection to a cluster: its topics, offsets and groups."""

import copy
import logging
import math
import re
import threading
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeVar

from kafka import KafkaAdminClient, OffsetAndMetadata, TopicPartition, errors
from kafka.admin import ConfigResource

from bbstream.connectors.kafka.background import GRACE_SECONDS, call
from bbstream.connectors.kafka.faults import failure_to_connect, logged_causes, raise_if_permanent
from bbstream.connectors.kafka.oauth import Tokens
from bbstream.connectors.kafka.patches import TidyAdmin, rerouting
from bbstream.connectors.kafka.settings import MAX_MESSAGE_BYTES, read_settings
from bbstream.connectors.protocols import Stopped
from bbstream.connectors.turns import Turns
from bbstream.errors import BbstreamError, UsageError

logger = logging.getLogger(__name__)

T = TypeVar("T")
Client = Literal["auto", "kafka-python", "confluent"]
Offsets = dict[TopicPartition, int]

EARLIEST, LATEST = -2, -1
_CONNECT_SECONDS = 5
_ANSWER_SECONDS = 60
_MISSING_SECONDS = 15
# How long a topic's max.message.bytes is cached, so pipelines that start together ask only once.
_LIMIT_SECONDS = 2
# How old the cached end offsets may be. A state topic's may be older: they only tell an idle copy
# of a pipeline that it has been replaced, and Kafka itself refuses a replaced copy's commits.
_INPUT_CACHE_SECONDS, _CLAIM_CACHE_SECONDS = 0.4, 1.5
_UNUSED_SECONDS = 10  # a topic that nobody asks about for this long leaves the cache
_USUAL_MESSAGE_BYTES = 1_000_000
_OPTIONAL_CONFIGS = {"max.message.bytes": str(MAX_MESSAGE_BYTES)}


class Topic(NamedTuple):
    id: str | None  # differs once a topic has been deleted and created again
    partitions: list[TopicPartition]


TopicEnds = tuple[Topic, Offsets]


class _MetadataCache:
    """Asks about all pipelines' topics in one request, so that idle pipelines cost little."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._wanted_at: dict[str, float] = {}
        self._found: Mapping[str, TopicEnds] = {}
        self._asked_at = -math.inf
        self._lock = threading.Lock()

    def __contains__(self, topic: str) -> bool:
        return topic in self._found

    def get(
        self, topic: str, ask: Callable[[Sequence[str]], Mapping[str, TopicEnds]]
    ) -> TopicEnds | None:
        """Return the topic's end offsets, calling `ask` for all topics if the cache is old. After
        None, the caller should ask about this topic alone, as one bad topic fails the request."""
        with self._lock:
            now = self._wanted_at[topic] = time.monotonic()
            if now - self._asked_at > self._seconds:
                wanted = self._wanted_at.items()
                self._wanted_at = {name: at for name, at in wanted if now - at < _UNUSED_SECONDS}
                try:
                    self._found = ask(list(self._wanted_at))
                except errors.KafkaError:
                    self._found = {}
                self._asked_at = time.monotonic()
            return self._found.get(topic)


class _Connection:
    """Holds the admin client, so that the copies made by `Cluster.shared` all use the same one."""

    def __init__(self) -> None:
        self.admin: Any = None
        self.lock = threading.Lock()


class Cluster:
    """Connects on first use. Only that first contact may fail: later outages are waited out."""

    def __init__(
        self,
        brokers: str | None = None,
        properties_file: Path | None = None,
        client: Client = "auto",
        stopping: Callable[[], bool] = lambda: False,
    ) -> None:
        self.settings = read_settings(brokers, properties_file)
        self.uses_confluent = client != "kafka-python" and bool(find_spec("confluent_kafka"))
        if client == "confluent" and not self.uses_confluent:
            raise UsageError("The confluent client is an extra: pip install 'bbstream[fast]'")
        if self.uses_confluent and self.settings.tls and self.settings.tls.trusts_no_root:
            if client == "confluent":
                raise UsageError(
                    "The trust store has no root certificate, which librdkafka needs. "
                    "Add the root, or pass --kafka-client kafka-python. A broker's self-signed "
                    "certificate counts as a root with an extra: pip install 'bbstream[tls]'"
                )
            logger.info("Using kafka-python, as librdkafka needs a root in the trust store.")
            self.uses_confluent = False
        self.stopping = stopping
        self._missing_since: dict[str, float | None] = {}  # by topic; None while the topic exists
        # For each topic, when its `max.message.bytes` was last fetched, and the value.
        self._limits: dict[str, tuple[float, int]] = {}
        self._connection = _Connection()
        self.is_shared = False  # whether many pipelines use this connection, as under `serve`
        self.turns = Turns()
        self.sources: set[object] = set()  # the `TopicSource`s that are reading now
        self._inputs = _MetadataCache(_INPUT_CACHE_SECONDS)
        self._claims = _MetadataCache(_CLAIM_CACHE_SECONDS)

    @property
    def is_connected(self) -> bool:
        return self._admin is not None

    @property
    def _admin(self) -> Any:
        return self._connection.admin

    def connect(self) -> None:
        """Make the first contact, unless it has been made, or raise `BbstreamError`."""
        lock = self._connection.lock
        while not lock.acquire(timeout=0.1):  # another pipeline may be connecting, for seconds
            if self.stopping():
                raise Stopped
        try:
            self._connection.admin = self._admin or self._first_contact()
        finally:
            lock.release()

    def shared(self, stopping: Callable[[], bool]) -> "Cluster":
        """Return a view of the same connection for another pipeline, with its own `stopping`."""
        other = copy.copy(self)
        other.stopping, other.is_shared = stopping, True
        return other

    def retry(self, action: Callable[[], T], doing: str) -> T:
        """Repeat `action` until it succeeds, is refused for good, or a stop is requested."""
        self.connect()
        give_up_at = warn_at = time.monotonic() + GRACE_SECONDS
        while time.monotonic() < give_up_at or not self.stopping():
            try:
                return call(action, _ANSWER_SECONDS, self.stopping)
            except errors.KafkaError as error:
                raise_if_permanent(error, doing)
                if time.monotonic() > warn_at:
                    logger.warning("Waiting for Kafka, to %s (%s).", doing, error)
                    warn_at = time.monotonic() + _ANSWER_SECONDS
            time.sleep(0.2)
        raise Stopped

    def ensure_topic(
        self, name: str, partitions: int = -1, *, is_compacted: bool = False, **optional: str
    ) -> Topic:
        """Create the topic if it is missing. -1 partitions means the broker's default."""
        required = {"cleanup.policy": "compact"} if is_compacted else {}

        def create(configs: dict[str, str]) -> Any:
            request = {name: {"num_partitions": partitions, "configs": configs}}
            with rerouting(self._admin):
                return self._admin.create_topics(request, raise_errors=False)["topics"][0]

        def find_or_create() -> Topic:
            if topic := self.topics([name]).get(name):
                return topic
            answer = create(_OPTIONAL_CONFIGS | optional | required)
            refusals = errors.InvalidConfigurationError, errors.PolicyViolationError
            if errors.for_code(answer["error_code"]) in refusals:
                answer = create(required)  # managed clusters may refuse the optional settings
            if answer["error_code"]:
                raise errors.for_code(answer["error_code"])(answer["error_message"])
            logger.info("Created the topic %s.", name)
            self._admin.wait_for_topics([name])
            return find_or_create()

        return self.retry(find_or_create, f"create the topic {name}")

    def config(self, topic: str, name: str) -> str | None:
        """Return one of the topic's settings, or None if the ACLs hide it."""

        def ask() -> str | None:
            resource = ConfigResource("topic", topic, [name])
            found = self._admin.describe_configs([resource], config_filter="all")
            value: str | None = found["topic"][topic].get(name, {}).get("value")
            return value

        return self.retry(ask, f"describe {topic}")

    def max_message_bytes(self, topic: str) -> int:
        asked_at, own = self._limits.get(topic, (-math.inf, 0))
        if time.monotonic() - asked_at > _LIMIT_SECONDS:
            own = int(self.config(topic, "max.message.bytes") or _USUAL_MESSAGE_BYTES)
            self._limits[topic] = time.monotonic(), own
        return min(own, self.settings.number("max.request.size"))

    def close(self) -> None:
        if self._admin:
            self._admin.close()

    # The methods below ask once and may block: call them through `retry`, or in the background.

    def ask(self, request: Any) -> Any:
        """Send a request that any broker can answer."""
        manager = self._admin._manager  # noqa: SLF001 (pinned)
        return manager.run(manager.send, request)

    def topics(self, names: Sequence[str]) -> dict[str, Topic]:
        """Describe the topics. Those that don't exist are left out."""
        found = {}
        for topic in self._admin.describe_topics(list(map(checked_topic_name, names))):
            name, error = topic["name"], errors.for_code(topic["error_code"])
            if error is errors.NoError:
                partitions = [TopicPartition(name, i) for i in range(len(topic["partitions"]))]
                found[name] = Topic(topic.get("topic_id") and str(topic["topic_id"]), partitions)
                self._missing_since[name] = None
            elif error is not errors.UnknownTopicOrPartitionError or self._may_return(name):
                raise error(name)
        return found

    def ends(self, name: str, *, may_lag: bool, is_state: bool = False) -> TopicEnds | None:
        """Return a topic and its end offsets. With `may_lag`, they can come from a cache."""
        cache = self._claims if is_state else self._inputs
        if may_lag and self.is_shared and (found := cache.get(name, self._ends)):
            return found
        return self._ends([name]).get(name)

    def is_cached(self, name: str) -> bool:
        """Whether this input topic's end offsets are cached, which shows that it can be read."""
        return name in self._inputs

    def _ends(self, names: Sequence[str]) -> dict[str, TopicEnds]:
        topics = self.topics(names)
        ends = (
            self.offsets((p for t in topics.values() for p in t.partitions), LATEST)
            if topics
            else {}
        )
        return {name: (t, {p: ends[p] for p in t.partitions}) for name, t in topics.items()}

    def topic_names(self) -> list[str]:
        return list(self._admin.list_topics())

    def offsets(
        self, partitions: Iterable[TopicPartition], when: int, committed: bool = False
    ) -> Offsets:
        """`when` is `EARLIEST`, `LATEST` or epoch milliseconds (giving -1 if none is so new)."""
        isolation = "read_committed" if committed else "read_uncommitted"
        found = self._admin.list_partition_offsets(dict.fromkeys(partitions, when), isolation)
        return {partition: answer.offset for partition, answer in found.items()}

    def members(self, group: str) -> list[tuple[str, list[int]]] | None:
        """Return each member's client id and partitions, or None during a rebalance."""
        with rerouting(self._admin):
            found = self._admin.describe_groups([group])[group]
            if found["error"]:
                raise errors.KafkaError(found["error"])
        if found["group_state"] != "Stable":
            return None
        return [
            (
                member["client_id"],
                [
                    p
                    for topic in member["member_assignment"]["assigned_partitions"]
                    for p in topic["partitions"]
                ],
            )
            for member in found["members"]
        ]

    def commit_offsets(self, group: str, offsets: Offsets) -> None:
        marks = {partition: OffsetAndMetadata(at, "", -1) for partition, at in offsets.items()}
        with rerouting(self._admin):
            for error in self._admin.alter_group_offsets(group, marks).values():
                if error is not errors.NoError:
                    raise error(group)

    def _may_return(self, topic: str) -> bool:
        """A starting broker denies having any topics, so a missing one gets time to return."""
        if topic not in self._missing_since:
            return False
        since = self._missing_since[topic] = self._missing_since[topic] or time.monotonic()
        return time.monotonic() - since < _MISSING_SECONDS

    def _first_contact(self) -> Any:
        with logged_causes() as causes:
            try:
                return call(self._connect, 3 * _CONNECT_SECONDS, self.stopping)
            except errors.KafkaError as error:
                raise failure_to_connect(self.settings, causes or [error]) from None

    def _connect(self) -> Any:
        if isinstance(self.settings.sasl, Tokens):
            self.settings.sasl.current()  # fetch a token first, so that an error names the issuer
        options = self.settings.for_kafka_python(KafkaAdminClient)
        # Requests past this limit fail, and all of a server's pipelines share this connection.
        options["max_in_flight_requests_per_connection"] = 10_000
        admin = TidyAdmin(**options, bootstrap_timeout_ms=_CONNECT_SECONDS * 1000)
        # This is the first request that goes to a broker's advertised address, which may be wrong.
        for _ in range(10 * _CONNECT_SECONDS):
            try:
                admin.describe_topics([])
                return admin
            except errors.RetriableError:
                time.sleep(0.1)
            except errors.KafkaError:
                admin.discard()
                raise
        admin.discard()
        raise BbstreamError(
            f"Kafka answers at {self.settings.brokers}, but can't be reached at the address that "
            "it gives for itself. Check the broker's advertised.listeners."
        )


def checked_topic_name(topic: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9._-]{1,249}", topic):
        raise UsageError(
            f"{topic!r} can't be a topic's name: use up to 249 letters, digits, '.', '_' and '-'."
        )
    return topic
