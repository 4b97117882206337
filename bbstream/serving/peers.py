"""This replica's link to the others. With no `--group`, it is a group of one."""

import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache

import msgspec

from bbstream.connectors.kafka import Cluster
from bbstream.connectors.kafka.membership import Member, Membership, Roster, ensure_group_topic
from bbstream.serving.group import KEEPS_PIPELINE_SECONDS, Announcement, GroupView
from bbstream.serving.registry import REPLICA

_REPEAT_SECONDS = 60


class Peers:
    """Exchanges announcements with replicas. Other threads may use only `is_fresh` and `owner`."""

    def __init__(
        self, cluster: Cluster, group: str | None, url: str, on_change: Callable[[], None]
    ) -> None:
        # Add a random suffix, as two containers may have the same host name and process id.
        self.me = Member(f"{REPLICA}/{uuid.uuid4().hex[:4]}" if group else REPLICA, url)
        self._cluster = cluster
        self._group = group
        self._on_change = on_change
        self._roster: Roster | None = None
        self._membership: Membership | None = None
        self._members = {self.me.name: self.me}
        self._last_seen: dict[str, float] = {}
        self._last_news: object = None
        self._announced_at = 0.0

    @property
    def is_fresh(self) -> bool:
        """Whether the member list is current. A rebalance, outage or process pause outdates it."""
        membership = self._membership
        return membership.is_fresh if membership else self._group is None

    def exchange(self, mine: Announcement) -> GroupView:
        """Announce `mine`, and return what is known of the group. The first call joins it."""
        now, me = time.time(), self.me.name
        if self._group is None:
            return GroupView(me, now, [me], {me: mine})
        if not (self._roster and self._membership):
            # Announce before joining, so that the others never take us for an older release.
            topic, first = ensure_group_topic(self._cluster, self._group), _encode(mine, now)
            history = KEEPS_PIPELINE_SECONDS + _REPEAT_SECONDS
            self._roster = Roster(self._cluster, topic, me, first, history, self._on_change)
            self._membership = Membership(self._cluster, self._group, self.me, self._on_change)
        self._roster.raise_if_refused()
        self._membership.raise_if_refused()
        self._members = {each.name: each for each in (*self._membership.members, self.me)}
        self._last_seen |= dict.fromkeys(self._members if self.is_fresh else (), now)
        decoded = {member: _decode(text) for member, text in self._roster.announcements.items()}
        known = {member: each for member, each in decoded.items() if each} | {me: mine}
        # Announce again when any replica's files change, to prove that we hadn't left by then.
        news = mine, [(each.files, each.modified_at) for each in known.values()]
        if news != self._last_news or abs(now - self._announced_at) > _REPEAT_SECONDS:
            self._roster.announcement = _encode(mine, now)
            self._last_news, self._announced_at = news, now
        return GroupView(me, now, self._members, known, self._last_seen)

    def owner(self, name: str, view: GroupView) -> Member | None:
        """The member that should run the pipeline, or None until the group has assigned it."""
        membership, alone = self._membership, self.me if self._group is None else None
        assignee = membership.owner(name) if membership else alone
        return assignee and self._members.get(view.owner(name, assignee.name), assignee)

    def close(self) -> None:
        """Leave the group. The next `exchange` joins it again."""
        if self._roster:
            self._roster.close()
        if self._membership:
            self._membership.close()
        self._roster = self._membership = None


def _encode(announcement: Announcement, now: float) -> bytes:
    return msgspec.json.encode(msgspec.structs.replace(announcement, time=now))


@lru_cache(maxsize=256)
def _decode(text: bytes) -> Announcement | None:
    with suppress(msgspec.DecodeError):
        return msgspec.json.decode(text, type=Announcement)
    return None
