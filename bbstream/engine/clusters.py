"""`cluster`: each cluster's counts, and each key's sums over its clusters.

The clusters of all keys share one hash table in NumPy arrays. Each is stored under a 64-bit hash of
its name, so saved state never holds a user's ID. Two names with one hash would make one larger
cluster, which does no harm.
"""

from array import array
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import count, pairwise, starmap
from math import ceil
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from bbstream.bayes.arrays import Ints
from bbstream.bayes.clusters import ClusterSums, effective_trials, terms
from bbstream.engine.counts import Effective, Key
from bbstream.engine.limits import cluster_limit
from bbstream.engine.numbering import keys_in
from bbstream.engine.protocols import Entry, as_bytes
from bbstream.engine.unit_table import ABSENT, BLOCK, Hashes, UnitTable, distinct_rows, hashes_of
from bbstream.engine.weighing import INDEPENDENT
from bbstream.events.model import Events, key_columns
from bbstream.spec.model import Spec

# The first half of `hash` is the name's hash, mixed with the key's number. The second is that
# number. `rank` is the cluster's place among those of its key.
_ROW = np.dtype([("hash", "<u8", 2), ("counts", "<i8", 2), ("rank", "<i4")])
# Saved state holds these rows byte for byte, so the layout must not change.
_SAVED = np.dtype([("name", "<u8"), ("counts", "<i8", 2)])
_MIX = np.uint64(0x9E3779B97F4A7C15)  # an odd multiplier, so a name hashes differently per key
_SAFE_SUM = 2.0**62


class ClusteredCounts(NamedTuple):
    """A key's `Effective` counts."""

    successes: float
    failures: float
    sums: ClusterSums
    left_out: tuple[float, float] = (0, 0)

    @classmethod
    def of(cls, sums: ClusterSums) -> "ClusteredCounts":
        share = effective_trials(sums) / max(sums.n, 1)
        return cls(sums.k * share, (sums.n - sums.k) * share, sums)

    @property
    def bunch(self) -> float:
        return self.sums.nn / self.sums.n if self.sums.n else 1

    def plus(self, successes: float, failures: float) -> "ClusteredCounts":
        """Add the trials as one more cluster, since they may all have the same cause."""
        k = ceil(successes)
        return self.of(self.sums.plus(terms(k, k + ceil(failures))))


@dataclass(slots=True)
class _KeyClusters:
    number: int
    sums: ClusterSums = field(default_factory=ClusterSums)
    places: "array[int]" = field(default_factory=lambda: array("i"))  # its rows in the table


class Clusters:
    """Keeps the counts for `cluster`. `cut` updates the table of clusters, `add` a key's sums."""

    kinds: tuple[str, ...] = ("clusters", "cluster_sums")

    def __init__(self, spec: Spec, *, is_live: bool) -> None:
        self._is_live = is_live
        self._columns = key_columns(spec)
        self._table = UnitTable(_ROW)
        self._keys: dict[Key, _KeyClusters] = {}
        self._numbers = count(1)
        self._dead = 0  # how many of the table's rows belong to dropped keys
        self._unsaved: set[Key] = set()
        self._unsaved_blocks: set[tuple[Key, int]] = set()

    def __len__(self) -> int:
        return len(self._table) - self._dead

    def admit(self, events: Events, over_limit: Counter[str]) -> Events:
        limit, rows = cluster_limit(), events.accepted
        if len(self) + rows.height <= limit.most:
            return events
        keys, owner = keys_in(rows, self._columns)
        unknown = count(2**63)
        numbers = [own.number if (own := self._keys.get(key)) else next(unknown) for key in keys]
        hashes, _, cluster = _distinct(rows["cluster"], np.array(numbers, np.uint64)[owner])
        is_new = self._table.find(hashes) == ABSENT
        is_new[np.flatnonzero(is_new)[: max(0, limit.most - len(self))]] = False
        return limit.refuse(events, pl.Series(is_new[cluster]), over_limit)

    def cut(self, rows: pl.DataFrame, starts: Ints) -> Sequence[tuple[int, ...]]:
        added = rows.select(
            k="successes", n=pl.col("successes").cast(pl.Int64) + pl.col("failures")
        )
        counts = added.to_numpy().astype(np.int64)
        is_clustered = rows["cluster"].ne_missing(INDEPENDENT).to_numpy()
        after = counts.copy()
        if is_clustered.any():
            after[is_clustered] = self._count(rows.filter(is_clustered), counts[is_clustered])
        before = after - counts
        if float(max(abs(after).max(), before.max())) ** 3 * len(after) > _SAFE_SUM:
            before, after = before.astype(object), after.astype(object)
        changes = np.column_stack(terms(*after.T)) - np.column_stack(terms(*before.T))
        k, n = counts[~is_clustered].T  # each independent trial is a cluster of one
        changes[~is_clustered] = np.outer(k, terms(1, 1)) + np.outer(n - k, terms(0, 1))
        return list(np.add.reduceat(changes, starts).tolist())

    def add(self, key: Key, addition: tuple[int, ...]) -> None:
        own = self._own(key)
        own.sums = own.sums.plus(addition)
        self._unsaved.add(key)

    def effective(self, keys: Sequence[Key]) -> Sequence[Effective]:
        found = map(self._keys.get, keys)
        return [ClusteredCounts.of(own.sums if own else ClusterSums()) for own in found]

    def warning(self) -> None:
        """Never warn, since a poor choice of `cluster` field only widens the intervals."""

    def drop(self, key: Key) -> None:
        if (own := self._keys.pop(key, None)) is None:
            return
        self._unsaved.add(key)
        self._unsaved_blocks.update((key, block) for block in _blocks(own))
        self._dead += len(own.places)
        if self._dead > len(self) + len(self._keys):
            self._fill([(each, self._saved(each, each.places)) for each in self._keys.values()])

    # State

    def entries(self, keys: Collection[Key] | None = None) -> Iterator[Entry]:
        if keys is not None:  # only `peek` passes `keys`, and it needs only their sums
            yield from (self._sums_entry(key) for key in keys if key in self._keys)
            return
        for key, own in self._keys.items():
            yield self._sums_entry(key)
            yield from (self._block_entry(key, block) for block in _blocks(own))

    def changes(self) -> Iterator[Entry]:
        yield from map(self._sums_entry, self._unsaved)
        yield from starmap(self._block_entry, self._unsaved_blocks)

    def mark_saved(self) -> None:
        self._unsaved, self._unsaved_blocks = set(), set()

    def restore(self, entries: Iterable[Entry]) -> None:
        blocks: dict[Key, dict[int, bytes]] = defaultdict(dict)
        for (kind, fields, *block), value in entries:
            if kind == "clusters":
                blocks[tuple(fields)][block[0]] = as_bytes(value)
            else:
                self._own(tuple(fields)).sums = ClusterSums(*map(int, value))
        joined = {key: b"".join(own[n] for n in range(len(own))) for key, own in blocks.items()}
        self._fill([(self._keys[key], np.frombuffer(own, _SAVED)) for key, own in joined.items()])

    def _sums_entry(self, key: Key) -> Entry:
        own = self._keys.get(key)
        return ("cluster_sums", key), own and list(map(str, own.sums))  # sums may pass int64

    def _block_entry(self, key: Key, block: int) -> Entry:
        name, own = ("clusters", key, block), self._keys.get(key)
        if own is None or not (places := own.places[block * BLOCK : (block + 1) * BLOCK]):
            return name, None
        return name, self._saved(own, places).tobytes()

    def _saved(self, own: _KeyClusters, places: "array[int]") -> NDArray[np.void]:
        rows, saved = self._table.units[np.array(places, np.int64)], np.empty(len(places), _SAVED)
        saved["name"], saved["counts"] = _mixed(*rows["hash"].T)[:, 0], rows["counts"]
        return saved

    def _fill(self, clusters: Sequence[tuple[_KeyClusters, NDArray[np.void]]]) -> None:
        """Start a new table that has just these keys' clusters."""
        rows, start = np.zeros(sum(len(saved) for _, saved in clusters), _ROW), 0
        for own, saved in clusters:
            part = rows[start : start + len(saved)]
            part["hash"] = _mixed(saved["name"], np.full(len(saved), own.number, np.uint64))
            part["counts"], part["rank"] = saved["counts"], np.arange(len(saved))
            own.places, start = array("i", range(start, start + len(saved))), start + len(saved)
        self._table, self._dead = UnitTable(_ROW), 0
        self._table.append(rows)

    # Counting

    def _own(self, key: Key) -> _KeyClusters:
        if key not in self._keys:
            self._keys[key] = _KeyClusters(next(self._numbers))
        return self._keys[key]

    def _count(self, rows: pl.DataFrame, counts: Ints) -> Ints:
        """Add each row's successes and trials to its cluster, and return the running totals."""
        keys, owner = keys_in(rows, self._columns)
        owners = list(map(self._own, keys))
        numbers = np.array([own.number for own in owners], np.uint64)
        hashes, firsts, cluster = _distinct(rows["cluster"], numbers[owner])
        places, owner = self._table.find(hashes), owner[firsts]
        if (is_new := places == ABSENT).any():
            places[is_new] = self._insert(hashes[is_new], owner[is_new], owners)
        table = self._table.units
        so_far = pl.DataFrame(counts, ["k", "n"], orient="row").with_columns(cluster=cluster)
        if len(places) < len(cluster):
            so_far = so_far.with_columns(pl.col("k", "n").cum_sum().over("cluster"))
        after: Ints = table["counts"][places[cluster]] + so_far.select("k", "n").to_numpy()
        np.add.at(table["counts"], places[cluster], counts)
        touched = pl.DataFrame({"owner": owner, "block": table["rank"][places] // BLOCK}).unique()
        self._unsaved_blocks.update((keys[own], block) for own, block in touched.iter_rows())
        return after

    def _insert(self, hashes: Hashes, owner: Ints, owners: Sequence[_KeyClusters]) -> Ints:
        """Put new clusters in the table, and return their places."""
        if not self._is_live:
            cluster_limit().check(len(self) + len(hashes))
        rows, places = np.zeros(len(hashes), _ROW), len(self._table) + np.arange(len(hashes))
        rows["hash"], order = hashes, owner.argsort(kind="stable")
        starts = np.flatnonzero(np.diff(owner[order], prepend=-1)).tolist()
        for start, end in pairwise([*starts, len(order)]):
            own, chosen = owners[owner[order[start]]], order[start:end]
            rows["rank"][chosen] = len(own.places) + np.arange(len(chosen))
            own.places.extend(places[chosen].tolist())
        self._table.append(rows)
        return places


def _blocks(own: _KeyClusters) -> range:
    return range(-(-len(own.places) // BLOCK))


def _mixed(names: Hashes, numbers: Hashes) -> Hashes:
    """Mix each name's hash with its key's number. Mixing again gives back the name's hash."""
    return np.column_stack([names ^ numbers * _MIX, numbers])


def _distinct(names: pl.Series, numbers: Hashes) -> tuple[Hashes, Ints, Ints]:
    """The hash of each distinct (name, key number) pair, and the pairs' `distinct_rows`."""
    firsts, name = distinct_rows(names.to_frame())
    hashes = hashes_of(names.gather(firsts).fill_null("").cast(pl.Binary).to_list())[name, 0]
    firsts, cluster = distinct_rows(pl.DataFrame({"name": hashes, "number": numbers}))
    return _mixed(hashes[firsts], numbers[firsts]), firsts, cluster
