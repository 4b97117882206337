"""The contract of a `Store`, on both of them."""

from contextlib import ExitStack, closing

import pytest

from bbstream.connectors.files.store import FolderStore
from bbstream.connectors.kafka import Cluster, TopicStore
from bbstream.errors import BbstreamError
from tests.broker_fixtures import eventually


@pytest.fixture(params=["folder", "kafka-python", "confluent"])
def new_store(request, tmp_path):
    """Makes one more handle on the same state."""
    with ExitStack() as stack:
        if request.param == "folder":
            yield lambda: stack.enter_context(closing(FolderStore(tmp_path / "state")))
            return
        kafka = request.getfixturevalue("kafka")
        cluster = stack.enter_context(closing(Cluster(kafka.address, client=request.param)))
        output = kafka.name()
        yield lambda: stack.enter_context(closing(TopicStore(cluster, "p", output)))


def test_entries_come_back_as_of_the_last_commit(new_store):
    first = new_store()
    assert first.acquire() == {}
    first.commit([("a", b"1"), ("b", b"2"), ("é", b"")])
    first.commit([("a", b"3"), ("b", None), ("never there", None)])
    assert first.acquire() == {"a": b"3", "é": b""}
    first.close()
    assert new_store().acquire() == {"a": b"3", "é": b""}


def test_a_commit_may_change_thousands_of_entries(new_store):
    store, names = new_store(), [f"entry {number}" for number in range(2_001)]
    store.acquire()
    store.commit((name, b"old") for name in names)
    store.commit((name, None if number % 2 else b"new") for number, name in enumerate(names))
    assert store.acquire() == dict.fromkeys(names[::2], b"new")


def test_a_follower_sees_each_commit_and_leaves_the_owner_alone(new_store):
    follower, owner = new_store(), new_store()
    assert follower.follow() == {}
    owner.acquire()
    for value in (b"1", b"2", None):
        owner.commit([("a", value), ("b", b"0")])
        want = {"b": b"0"} | ({"a": value} if value else {})
        assert eventually(lambda want=want: follower.follow() == want)


def test_a_follower_that_takes_over_misses_nothing(new_store):
    follower, owner = new_store(), new_store()
    owner.acquire()
    owner.commit([("a", b"1"), ("b", b"1")])
    follower.follow()
    owner.commit([("a", None), ("c", b"1")])
    owner.close()
    assert follower.acquire() == {"b": b"1", "c": b"1"}


def test_there_are_never_two_owners(new_store):
    first, second = new_store(), new_store()
    first.acquire()
    with pytest.raises(BbstreamError, match=r"fenced|Another run"):
        second.acquire()
        first.commit([("a", b"stale")])
    assert new_store().follow() == {}


def test_a_commit_that_fails_part_way_changes_nothing(new_store):
    def changes():
        yield "a", b"2"
        raise MemoryError

    store = new_store()
    store.acquire()
    store.commit([("a", b"1")])
    with pytest.raises(MemoryError):
        store.commit(changes())
    assert store.acquire() == {"a": b"1"}
