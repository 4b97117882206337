"""Workarounds that use kafka-python 3.0's internals, so `pyproject.toml` caps its version."""

import selectors
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from kafka import KafkaAdminClient, KafkaConsumer, errors
from kafka.net.compat import KafkaNetClient

# Unlike epoll, poll needs no system call to add or remove a socket, which happens at each request.
_Selector: Any = getattr(selectors, "PollSelector", selectors.SelectSelector)


class QuickSelector(_Selector):  # type: ignore[misc]
    """A selector whose failed lookups are cheap, since kafka-python makes one at each wait.

    It looks up by descriptor, as putting a socket's repr in the `KeyError` takes two system calls.
    """

    def get_key(self, fileobj: Any) -> Any:
        if (number := fileobj.fileno()) >= 0:
            fileobj = number
        return super().get_key(fileobj)


class TidyAdmin(KafkaAdminClient):  # type: ignore[misc]
    """The base class leaves a thread and its sockets behind each time that it fails to connect.

    It also has no setting to turn off its metrics, which nothing reads and every request pays for.
    """

    def __init__(self, **options: Any) -> None:
        try:
            super().__init__(**options, kafka_client=_client_without_metrics)
        except errors.KafkaError:
            if hasattr(self, "_net"):
                self.discard()
            raise

    def discard(self) -> None:
        self._closed = False  # or else `close` does nothing
        self.close()
        self._net.close()


def _client_without_metrics(**options: Any) -> KafkaNetClient:
    return KafkaNetClient(**options | {"metrics": None})


class FetchesOnDemand:
    """Stops a consumer from fetching ahead, so that its `poll` only unpacks what `fetch` has got.

    A fetch that is sent ahead returns with the very next record, so a reader that comes once a
    second would need two requests each time to be up to date.
    """

    def __init__(self, consumer: KafkaConsumer) -> None:
        self._fetcher = consumer._fetcher  # noqa: SLF001 (pinned)
        self._fetcher.send_fetches = list
        self._manager = self._fetcher._manager  # noqa: SLF001 (pinned)

    def fetch(self, timeout: float) -> None:
        """Ask each broker once, and wait up to `timeout` for them all. A late answer is kept."""
        self._manager.run(self._fetch, time.monotonic() + timeout)

    async def _fetch(self, deadline: float) -> None:
        for answer in await self._fetcher._send_fetches_async():  # noqa: SLF001 (pinned)
            with suppress(errors.KafkaError):  # the fetcher handles each failed request itself
                await self._manager.wait_for(answer, 1000 * max(0, deadline - time.monotonic()))


def never_create_topics(consumer: KafkaConsumer) -> None:
    """kafka-python ignores `allow_auto_create_topics`, and would recreate a deleted topic."""
    consumer._cluster.config["allow_auto_create_topics"] = False  # noqa: SLF001 (pinned)


def finish_rebalances(consumer: KafkaConsumer) -> None:
    """Make `need_rejoin` stay true until a rebalance is over.

    When a group's leader rejoins for new metadata, `need_rejoin` turns false as soon as it has
    assigned the partitions. If its poll times out just then, the rebalance never finishes:
    heartbeats stop and the consumer spins.
    """
    coordinator = consumer._coordinator  # noqa: SLF001 (pinned)
    has_reason = coordinator.need_rejoin
    coordinator.need_rejoin = lambda: coordinator.rejoining or has_reason()


@contextmanager
def rerouting(admin: KafkaAdminClient) -> Iterator[None]:
    """The client goes on asking a coordinator or controller that has moved, or whose broker died.

    So after a failure in this block, make the client look both up again.
    """
    try:
        yield
    except errors.KafkaError:
        admin._manager.cluster._coordinators.clear()  # noqa: SLF001 (pinned)
        admin._controller_id = None  # noqa: SLF001 (pinned)
        raise
