"""The limits on keys, arms, series, units, strata and clusters, which keep memory bounded.

Finite input fails when it passes a limit. Live input must not, since one producer of junk could
then stop every alert. There the rules are:

1. A limit is a number of *slots*. A key that has a slot goes on being counted. A new key gets a
   slot if one is free, and its events are rejected if none is.
2. Slots are given out event by event, in order of arrival, and they expire by the watermark. So
   the result is the same however the input is cut into batches, and after a restart.
3. Without `window`, a key has its slot for as long as it has counts. With `window`, it keeps the
   slot for a while longer, so that junk can't take it during a quiet spell.
"""

import heapq
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from itertools import count
from typing import NamedTuple, Protocol

import polars as pl

from bbstream.engine.counts import Key
from bbstream.engine.numbering import FEW_ROWS
from bbstream.engine.protocols import Aggregator, ChangeTracker, Entry
from bbstream.errors import BbstreamError
from bbstream.events.model import Events, key_columns, keys_of
from bbstream.spec.durations import UNITS
from bbstream.spec.limits import STRATA
from bbstream.spec.model import Spec, Window

MAX_KEYS = 1_000_000
MAX_ARMS = 1_000
MAX_UNITS = 20_000_000
_FOREVER = 2**62
_LONGEST_QUIET = UNITS["d"]
_SMALL_TABLE = 10_000  # in a table with fewer slots, expired ones aren't worth freeing
_RAISE = "raise --max-keys (max_keys in Python)."


class Limit(NamedTuple):
    """A limit such as the most keys, with the wording of its error and warning messages."""

    most: int
    statement: str  # the spec's statement that creates the limited things, such as `by service`
    verb: str
    things: str
    advice: str

    def check(self, found: int) -> None:
        """Fail the run if `found` is past the limit. This is for finite input."""
        if found > self.most:
            raise BbstreamError(
                f"`{self.statement}` {self.verb} more than {self.most:,} {self.things}, the limit. "
                + self.advice
            )

    def refuse(self, events: Events, is_new: pl.Series, over_limit: Counter[str]) -> Events:
        """Reject these events, and count them in `over_limit`. This is for live input."""
        if not (refused := int(is_new.sum())):
            return events
        full = f"`{self.statement}` has reached the limit of {self.most:,} {self.things}"
        over_limit[f"{full}, so events of new {self.things} are rejected. {self.advice}"] += refused
        return events.rejecting(is_new, pl.lit(f"{full}, and this event would add one"))


def key_limit(spec: Spec, most: int) -> Limit:
    fields = ", ".join(field.name for field in spec.key_fields)
    advice = (
        "A field that differs in every event, such as an ID, is no use as a key. "
        f"If there really are that many, {_RAISE}"
    )
    return Limit(most, f"by {fields}", "has made", "keys", advice)


def arm_limit(spec: Spec) -> Limit | None:
    """The limit on a comparison's arms, or None if the spec has no arms or lists them."""
    if spec.compare is None or spec.compare.arms:
        return None
    advice = 'List the ones to compare with `in ("A", "B")`, or use `by`.'
    return Limit(MAX_ARMS, f"compare {spec.compare.field.name}", "has", "arms", advice)


def series_limit(most: int) -> Limit:
    return Limit(most, "cumulative", "has seen", "series", f"Add `forget after`, or {_RAISE}")


def unit_limit() -> Limit:
    advice = (
        "A field that differs in every event is no unit. "
        "If there really are that many, sample them with `where`."
    )
    return Limit(MAX_UNITS, "per", "has seen", "units", advice)


def cluster_limit() -> Limit:
    advice = (
        "A field that differs in every event makes no clusters. "
        "If there really are that many, sample them with `where`."
    )
    return Limit(MAX_UNITS, "cluster", "has seen", "clusters", advice)


def strata_limit(spec: Spec) -> Limit:
    is_timed = spec.stratify and spec.stratify.every
    advice = "Make each stretch longer." if is_timed else "Name fields that have fewer values."
    return Limit(STRATA, "stratify", "has given one key", "strata", advice)


class _Slots:
    """Which keys have a slot under the limit, and until when. A subclass sets the expiry."""

    def __init__(self, columns: list[str], limit: Limit, arms: Limit | None) -> None:
        self._columns = columns
        self._limit = limit
        self._arm_limit = arms
        self._until: dict[Key, int] = {}
        self._arms: Counter[Key] = Counter()  # how many arms of each `by` group have a slot
        # A heap of slots by expiry time. A renewed slot's item is corrected when it is popped.
        self._expiries: list[tuple[int, int, Key]] = []
        self._tiebreak = count()  # keys may hold None, which doesn't compare with text

    def __contains__(self, key: Key) -> bool:
        return key in self._until

    def advance(self, watermark: int) -> None:
        """Expire old slots even if no event comes. Only `WindowSlots`, which is saved, does so."""

    def drop(self, key: Key) -> None:
        if self._until.pop(key, None) is not None and self._arm_limit:
            self._arms[key[:-1]] -= 1
            if not self._arms[key[:-1]]:
                del self._arms[key[:-1]]

    def _admit(self, events: Events, requests: pl.DataFrame, over_limit: Counter[str]) -> Events:
        """Reject the events that get no slot. `requests` has each event's key, its `time`, and the
        watermark as `now`. An event whose `time` is null needs no slot."""

        def listed(frame: pl.DataFrame) -> Iterator[tuple[Key, int, int]]:
            times, nows = frame["time"].to_list(), frame["now"].to_list()
            return zip(keys_of(frame, self._columns), times, nows, strict=True)

        fewer = requests.unique(maintain_order=True) if requests.height > FEW_ROWS else requests
        distinct = (each for each in dict.fromkeys(listed(fewer)) if each[1] is not None)
        refused = {each: full.things for each in distinct if (full := self._request(*each))}
        if not refused:
            return events
        refusal = pl.Series(list(map(refused.get, listed(requests))), dtype=pl.String)
        for limit in filter(None, [self._limit, self._arm_limit]):
            is_refused = refusal.eq_missing(limit.things)
            events = limit.refuse(events, is_refused, over_limit)
            refusal = refusal.filter(~is_refused)
        return events

    def _request(self, key: Key, time: int, now: int) -> Limit | None:
        """Give or renew the key's slot and return None, or return the limit that prevents it."""
        raise NotImplementedError

    def _in_the_way(self, key: Key) -> Limit | None:
        if len(self._until) >= self._limit.most:
            return self._limit
        if self._arm_limit and self._arms[key[:-1]] >= self._arm_limit.most:
            return self._arm_limit
        return None

    def _give(self, key: Key, until: int) -> None:
        self._until[key] = until
        if self._arm_limit:
            self._arms[key[:-1]] += 1
        if until < _FOREVER:
            heapq.heappush(self._expiries, (until, next(self._tiebreak), key))

    def _expire(self, now: int) -> None:
        expiries = self._expiries
        while expiries and expiries[0][0] <= now:
            key = heapq.heappop(expiries)[2]
            if (until := self._until.get(key, now)) <= now:
                self.drop(key)
            else:
                heapq.heappush(expiries, (until, next(self._tiebreak), key))


class Holder(Protocol):
    """Holds state for each key (or series) until the key is forgotten."""

    def __len__(self) -> int: ...

    @property
    def most_arms(self) -> int:
        """An upper bound on the arms in any one `by` group."""

    def last_seen(self) -> Iterable[tuple[Key, int | None]]:
        """Each key, with the time of its newest event if that is known."""


class HeldSlots(_Slots):
    """Enforces a key limit: a key has a slot for exactly as long as the `Holder` stores it.

    The slot table can be rebuilt from the holder, so it isn't saved, and exists only near a limit.
    """

    def __init__(
        self, holder: Holder, columns: list[str], limit: Limit, arms: Limit | None = None
    ) -> None:
        super().__init__(columns, limit, arms)
        self._holder = holder
        self._forget: int | None = None
        self._is_built = False

    def edit(self, spec: Spec, watermark: int = 0) -> None:
        # Under `per`, keys are forgotten only between batches, and the engine then calls `drop`.
        self._forget = None if spec.per else spec.forget
        self._discard()

    def _discard(self) -> None:
        self._until, self._arms, self._expiries, self._is_built = {}, Counter(), [], False

    def admit(self, events: Events, over_limit: Counter[str]) -> Events:
        """Return the batch without the events for which there is no slot."""
        accepted = events.accepted
        if accepted.is_empty():
            return events
        # Building the slot table is slow, so keep it until the count falls to half the limit.
        if not self._could_pass_limit(accepted, margin=2 if self._is_built else 1):
            if self._is_built:
                self._discard()
            return events
        time = now = pl.repeat(0, pl.len(), dtype=pl.Int64)
        if self._forget:
            time, now = pl.col("time"), pl.col("reached")
        if "is_trial" in accepted:  # under `per`, only a trial event needs a slot for its key
            time = pl.when("is_trial").then(time)
        requests = accepted.select(*self._columns, time=time, now=now)
        if not self._is_built:
            self._is_built = True
            for key, newest in self._holder.last_seen():
                self._give(key, self._expiry(requests["now"][0] if newest is None else newest))
        return self._admit(events, requests, over_limit)

    def _could_pass_limit(self, accepted: pl.DataFrame, margin: int) -> bool:
        if margin * (len(self._holder) + accepted.height) > self._limit.most:
            return True
        if self._arm_limit is None:
            return False
        arms = self._holder.most_arms + accepted[self._columns[-1]].n_unique()
        return margin * arms > self._arm_limit.most

    def _expiry(self, time: int) -> int:
        return time + self._forget + 1 if self._forget else _FOREVER

    def _request(self, key: Key, time: int, now: int) -> Limit | None:
        self._expire(now)
        until = self._expiry(time)
        if key in self._until:
            self._until[key] = max(self._until[key], until)
        elif until > now:  # an event that is already past `forget after` needs no slot
            if limit := self._in_the_way(key):
                return limit
            self._give(key, until)
        return None


class WindowSlots(_Slots, ChangeTracker[Key]):
    """Enforces the key limit for a spec with `window`. Its times are window numbers.

    A key keeps its slot while its windows or spans have events, and then for as long again as the
    key has been known, up to a day or to `forget after`. So a service that has run for hours is
    safe from a flood, whereas junk that came once makes room after two steps.
    """

    kinds: tuple[str, ...] = ("place",)

    def __init__(self, spec: Spec, window: Window, windows: Aggregator, limit: Limit) -> None:
        super().__init__(key_columns(spec), limit, arm_limit(spec))
        self._window = window
        self._windows = windows
        self._since: dict[Key, int] = {}
        self._unsaved = set()
        self._longest_quiet = _LONGEST_QUIET // window.step
        self._span, self._forget = self._lengths(spec)

    def edit(self, spec: Spec, watermark: int) -> None:
        before, (self._span, self._forget) = self._span, self._lengths(spec)
        if self._span > before:  # the keys that are held now will be held for longer
            for key in self._until:
                self._renew(key, self._window.first_open(watermark))

    def admit(self, events: Events, over_limit: Counter[str]) -> Events:
        """Return the batch without the events for which there is no slot."""
        if events.accepted.is_empty() or not self._columns:
            return events
        now = pl.Series(self._window.first_open(events.accepted["reached"].to_numpy()))
        if not self._until:  # state from finite input or an older release has keys with no slots
            for name, _ in self._windows.entries():
                if name[1] not in self._until:
                    self._open(name[1], max(now[0], events.accepted["leaves"][0]))
        keys = {name: events.accepted[name] for name in self._columns}
        requests = pl.DataFrame({**keys, "time": events.accepted["leaves"], "now": now})
        return self._admit(events, requests, over_limit)

    def advance(self, watermark: int) -> None:
        """Free old slots, so that the state empties even if no event comes."""
        self._expire(self._window.first_open(watermark) - self._linger)

    def drop(self, key: Key) -> None:
        super().drop(key)
        if self._since.pop(key, None) is not None:
            self._unsaved.add(key)

    def entries(self, keys: Collection[Key] | None = None) -> Iterator[Entry]:
        return map(self._entry, self._until if keys is None else ())

    def restore(self, entries: Iterable[Entry]) -> None:
        for (_, fields), (since, until) in entries:
            self._since[key := tuple(fields)] = since
            self._give(key, until)

    @property
    def _linger(self) -> int:
        """For how many steps an expired slot is kept if no other key needs it. A rarely seen key
        thus keeps its age, and earns a longer hold on its slot."""
        return 0 if self._forget else self._longest_quiet

    def _entry(self, key: Key) -> Entry:
        return ("place", key), (self._since[key], self._until[key]) if key in self else None

    def _lengths(self, spec: Spec) -> tuple[int, int | None]:
        span = max((spec.longest_span, *spec.usual_spans)) // self._window.step
        # A long span starts on a round number of steps, so it holds an event a little longer.
        return span + span // 16, spec.forget and spec.forget // self._window.step

    def _request(self, key: Key, time: int, now: int) -> Limit | None:
        self._expire(now - self._linger)
        if key in self._until:
            self._renew(key, time)
            return None
        if len(self._until) >= _SMALL_TABLE or self._in_the_way(key):
            self._expire(now)
        if limit := self._in_the_way(key):
            return limit
        self._open(key, time)
        return None

    def _open(self, key: Key, first_empty: int) -> None:
        self._since[key] = first_empty
        self._give(key, first_empty + 2 + min(self._span, self._forget or _FOREVER))
        self._unsaved.add(key)

    def _renew(self, key: Key, first_empty: int) -> None:
        age = min(first_empty - self._since[key], self._longest_quiet)
        quiet, most = max(age, self._span), self._forget or _FOREVER
        if self._until[key] < first_empty + 2 + min(quiet, most):
            # Extend by an extra quarter of the key's age, so its entry isn't rewritten every step.
            self._until[key] = first_empty + 2 + min(quiet + max(age, 0) // 4, most)
            self._unsaved.add(key)
