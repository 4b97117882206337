"""`cumulative`: turns samples of counters into their rises."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, replace

import polars as pl

from bbstream.engine.counts import Key
from bbstream.engine.limits import HeldSlots, series_limit
from bbstream.engine.protocols import ChangeTracker, Entry
from bbstream.engine.stages import count_trials, rejecting_times
from bbstream.engine.watermark import BEGINNING, EngineMetadata
from bbstream.events.model import Events, key_columns, keys_of, series_columns
from bbstream.events.outcomes import outcome_column
from bbstream.events.warnings import InputWarning
from bbstream.spec.model import Counts, Spec

_SWEEPS = 10  # look for idle series this many times in each `forget after` period
_ROWS_AT_ONCE = 100_000
# A series' score rises by 1 when its counters fall, and fades at each new sample time. It gets a
# warning after two falls within two samples, or if it keeps falling once in every eight.
_FADE, _SUSPECT, _CLEARED = 0.9, 1.75, 0.05
_KEEPS_FALLING = (
    "fall again and again, and each fall is counted as a restart. If several series are mixed, "
    "tell them apart with `cumulative per FIELD`. If the samples are out of order, add `time`"
)
_FELL_ALONE = (
    "had one counter fall while the total did not, which is counted as a restart. If that counter "
    "is only missing from a sample, don't give it a `default`"
)
_OLD = "is before that of the last sample of its counters"


@dataclass(slots=True)
class _Sample:
    part: int  # the first counter in `counts PART of TRIALS`
    trials: int
    time: int | None  # None if the spec read no event times when this sample came
    # How much of `part`'s rise is not counted yet. Two counters are seldom read at one instant, so
    # `part` may rise before `trials` does.
    ahead: int = 0
    falls: float = 0  # a fading count of the series' recent counter drops; not saved


class Counters(ChangeTracker[Key]):
    """A `Preaggregator` that remembers the last sample of each series."""

    kinds: tuple[str, ...] = ("series",)
    most_arms = 0

    def __init__(
        self, spec: Spec, metadata: EngineMetadata, limit: int, over_limit: Counter[str] | None
    ) -> None:
        self.held: list[pl.DataFrame] = []
        self.on_trials: Callable[[pl.DataFrame], None] | None = None
        self._suspects: dict[Key, str] = {}  # the warning for each series whose counters fall oddly
        self._spec = spec
        self._is_live = over_limit is not None
        self._over_limit = over_limit
        self._limit = series_limit(limit)
        self._restored = 0  # restored series may exceed the limit, but then none may be added
        self._metadata = metadata
        self._columns = [*key_columns(spec), *series_columns(spec)]
        self._last: dict[Key, _Sample] = {}  # by key and series
        self._unsaved = set()
        self._swept_at = BEGINNING
        self._slots = HeldSlots(self, self._columns, self._limit)
        self._slots.edit(spec)

    def __len__(self) -> int:
        return len(self._last)

    def last_seen(self) -> Iterator[tuple[Key, int | None]]:
        return ((series, last.time) for series, last in self._last.items())

    def apply(self, events: Events) -> tuple[Events, pl.DataFrame]:
        # Reject out-of-order samples only if the spec has `time`, since Kafka's own timestamps are
        # only roughly in order.
        if self._spec.time and (self._is_live or self._last):
            events = rejecting_times(events, self._are_old(events.accepted), _OLD)
        if self._over_limit is not None:
            events = self._slots.admit(events, self._over_limit)
        samples = self._swapped(events.accepted)
        if self._is_live or not self._spec.time:
            return events, self._rises(samples)
        if samples.height:
            # Adding "" copies the text, which would otherwise keep its whole input buffer alive.
            self.held.append(samples.with_columns(pl.col(pl.String) + ""))
        return events, events.accepted.clear()

    def advance(self, time: int, *, is_end: bool) -> Iterator[pl.DataFrame]:
        if is_end and self.held:
            order = "time", pl.col("successes") + pl.col("failures"), "successes"
            samples, self.held = pl.concat(self.held).sort(order), []
            for part in samples.iter_slices(_ROWS_AT_ONCE):
                yield self._rises(part.with_columns(row=pl.int_range(pl.len())))
        after = self._spec.forget
        if after and not self.held and time - self._swept_at > after // _SWEEPS:
            self._sweep(time, after)

    def edit(self, spec: Spec) -> None:
        self._spec = spec
        self._slots.edit(spec)

    def drop(self, keys: Collection[Key]) -> None:
        width = len(self._spec.key_fields)
        for series in [series for series in self._last if series[:width] in keys]:
            del self._last[series]
            self._suspects.pop(series, None)
            self._unsaved.add(series)

    def warning(self) -> InputWarning | None:
        if not self._suspects:
            return None
        series = min(self._suspects, key=str)
        fields = (*self._spec.key_fields, *((self._spec.counts and self._spec.counts.series) or ()))
        named = ", ".join(f"{f.name}={value!r}" for f, value in zip(fields, series, strict=True))
        subject = f"the counters of {named}" if named else "the counters"
        return InputWarning(f"{subject} {self._suspects[series]}", closes_gate=True)

    def entries(self, keys: Collection[Key] | None = None) -> Iterator[Entry]:
        # Only `peek` passes `keys`. It counts nothing more, so it needs no samples.
        return map(self._entry, self._last if keys is None else ())

    def restore(self, entries: Iterable[Entry]) -> None:
        self._last = {(*key, *series): _Sample(*value) for (_, key, series), value in entries}
        self._restored = len(self._last)

    def _entry(self, series: Key) -> Entry:
        width, last = len(self._spec.key_fields), self._last.get(series)
        name = "series", series[:width], series[width:]
        return name, last and (last.part, last.trials, last.time, last.ahead)

    def _are_old(self, samples: pl.DataFrame) -> pl.Series:
        found = map(self._last.get, keys_of(samples, self._columns))
        newest = pl.lit(pl.Series([last and last.time for last in found], dtype=pl.Int64))
        if self._is_live:
            so_far = pl.col("time").cum_max()
            newest = pl.max_horizontal(
                newest, so_far.over(self._columns) if self._columns else so_far
            )
        return samples.select((pl.col("time") < newest).fill_null(False)).to_series()

    def _swapped(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Swap successes and failures in the rows of `counts … failures of`, or swap them back.

        `successes` then always holds the counter before `of`, which is called the part here.
        """
        spec = self._spec
        is_swapped = pl.lit(bool(spec.counts and spec.counts.is_failures))
        if spec.outcomes:
            tests = {each.name: each.rules[-1].test for each in spec.outcomes}
            names = [
                n for n, test in tests.items() if isinstance(test, Counts) and test.is_failures
            ]
            is_swapped = pl.col(outcome_column(spec)).is_in(names)
        return rows.with_columns(
            successes=pl.when(is_swapped).then("failures").otherwise("successes"),
            failures=pl.when(is_swapped).then("successes").otherwise("failures"),
        )

    def _rises(self, samples: pl.DataFrame) -> pl.DataFrame:
        """Turn `_swapped` samples into the rise since each series' previous sample."""
        part, rest = samples["successes"], samples["failures"]
        times = samples["time"].to_list() if "time" in samples else [None] * samples.height
        series = keys_of(samples, self._columns)
        rises = list(map(self._rise, series, part.to_list(), (part + rest).to_list(), times))
        schema = {"successes": pl.Int64, "failures": pl.Int64}
        counted = self._swapped(samples.with_columns(pl.DataFrame(rises, schema, orient="row")))
        count_trials(self._metadata, counted)
        if self.on_trials:
            self.on_trials(counted)
        if not self._is_live and len(self._last) > self._restored:
            self._limit.check(len(self._last))
        return counted

    def _rise(self, series: Key, part: int, trials: int, time: int | None) -> tuple[int, int]:
        last, after = self._last.get(series), self._spec.forget
        self._last[series] = sample = _Sample(part, trials, time)
        self._unsaved.add(series)
        if last is None or (after and time and last.time and time - last.time > after):
            return 0, 0
        has_fallen = part < last.part or trials < last.trials
        if has_fallen or last.falls:
            self._score_falls(series, last, sample, has_fallen)
        if has_fallen:
            last = replace(last, part=0, trials=0)
        uncounted, added = part - last.part + last.ahead, trials - last.trials
        sample.ahead = max(0, uncounted - added)
        return uncounted - sample.ahead, added - uncounted + sample.ahead

    def _score_falls(self, series: Key, last: _Sample, sample: _Sample, has_fallen: bool) -> None:
        """Flag a series whose falls aren't like restarts, which are rare and lower both counts."""
        is_same_time = sample.time is not None and sample.time == last.time
        sample.falls = last.falls * (1 if is_same_time else _FADE) + has_fallen
        if has_fallen and sample.falls > _SUSPECT:
            self._suspects[series] = _KEEPS_FALLING
        elif has_fallen and sample.trials >= last.trials:
            self._suspects.setdefault(series, _FELL_ALONE)
        elif sample.falls < _CLEARED:
            sample.falls = 0
            if self._is_live:
                self._suspects.pop(series, None)

    def _sweep(self, time: int, after: int) -> None:
        self._swept_at = time
        for series, last in list(self._last.items()):
            if last.time is None:
                last.time = time
            elif time - last.time > after:
                del self._last[series]
                if self._is_live:
                    self._suspects.pop(series, None)
            else:
                continue
            self._unsaved.add(series)
