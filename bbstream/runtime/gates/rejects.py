"""`--max-rejected`: a limit on the share of rejected records, which often hide the failures."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import orjson
import polars as pl

from bbstream.engine import Key
from bbstream.events.model import Events, key_columns, keys_of
from bbstream.events.outcomes import rejects_by_outcome
from bbstream.spec.model import Spec

_KEYS_NAMED = 5


class RejectShares:
    """Counts accepted and rejected records by key. Spark adds up its executors' counts."""

    def __init__(self, spec: Spec) -> None:
        self.spec = spec
        self.accepted: Counter[Key] = Counter()
        self.rejected: Counter[Key] = Counter()

    def see(self, events: Events) -> None:
        columns = key_columns(self.spec)
        rejected = rejects_by_outcome(self.spec, events.rejected).filter(~pl.col("is_harmless"))
        # Under `each`, a record's n events weigh 1/n each, as an unreadable record counts as 1 too.
        sources = events.sources
        shares = None if sources is None else 1 / np.bincount(sources)[sources]
        for tally, frame in ((self.accepted, events.accepted), (self.rejected, rejected)):
            size = pl.len() if shares is None else pl.col("share").sum()
            if shares is not None:
                frame = frame.with_columns(share=shares[frame["row"].to_numpy()])
            if not columns or columns[0] not in frame:
                tally[(None,) * len(columns)] += frame.select(size).item()
            else:
                sizes = frame.group_by(columns).agg(size=size)
                for key, each in zip(keys_of(sizes, columns), sizes["size"], strict=True):
                    tally[key] += each

    def add(self, other: "RejectShares") -> None:
        self.accepted.update(other.accepted)
        self.rejected.update(other.rejected)

    def _overall(self) -> list[tuple[str, float, float]]:
        """A label and the rejected and accepted totals: one row, or one for each named outcome."""
        if (index := self.spec.outcome_index) is None:
            return [("", self.rejected.total(), self.accepted.total())]

        def total(tally: Counter[Key], name: str) -> float:
            return sum(count for key, count in tally.items() if key[index] == name)

        names = (outcome.name for outcome in self.spec.outcomes)
        return [(f" for {n}", total(self.rejected, n), total(self.accepted, n)) for n in names]

    def excess(self, limit: float) -> str | None:
        """An error message if the share of rejects is over `limit`, overall or for some key."""
        tallies = self._overall()
        # A record whose key can't be read counts only towards the overall share.
        tallies += (
            (f" for {name_keys(self.spec, [key])}", rejected, self.accepted[key])
            for key, rejected in sorted(self.rejected.items(), key=str)
            if None not in key or self.accepted[key]
        )
        for subject, rejected, accepted in tallies:
            if rejected > 0 and (share := rejected / max(rejected, rejected + accepted)) > limit:
                # Under `each`, a record may be rejected in part. Don't show a fractional count.
                amount = (
                    f"{rejected:,.0f} of {rejected + accepted:,.0f} records"
                    if rejected == round(rejected)
                    else "Parts of the records"
                )
                return (
                    f"{amount}{subject} were rejected "
                    f"({100 * share:.3g}%), more than the {100 * limit:g}% that --max-rejected "
                    "allows. They may be the failures: make the spec read them, or raise the limit."
                )
        return None


def for_keys(spec: Spec, keys: Sequence[Key]) -> str:
    """The words that say which keys a message is about, or nothing if the spec has no keys."""
    return f" for {name_keys(spec, keys)}" if spec.key_fields else ""


def name_keys(spec: Spec, keys: Sequence[Key]) -> str:
    shown = (orjson.dumps(spec.named(key)) for key in keys[:_KEYS_NAMED])
    more = f" and {len(keys) - _KEYS_NAMED} more" if len(keys) > _KEYS_NAMED else ""
    return b", ".join(shown).decode() + more
