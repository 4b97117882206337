"""What an edit to a spec means for a pipeline that already has counts."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from bbstream.spec.durations import format_duration
from bbstream.spec.model import STATEMENTS, NamedOutcome, Spec
from bbstream.spec.revision import canonical, stated_parts
from bbstream.spec.statements import EditKind

_OUTCOMES = STATEMENTS["outcomes"].keyword
_CONSEQUENCES = {
    EditKind.LIVE: "A running pipeline takes this up at once and keeps its counts.",
    EditKind.RESTART: "The counts are kept, but a running pipeline must be restarted.",
    EditKind.RECOUNT: (
        "That changes what is counted, so the saved counts no longer apply. "
        "Undo the edit, {}or run `bbstream state reset` once to count again."
    ),
    EditKind.NEW_PIPELINE: "That makes another pipeline, which starts with no counts.",
}


@dataclass(frozen=True)
class Edit:
    kind: EditKind
    statements: tuple[str, ...] = ()
    caveat: str | None = None
    can_migrate: bool = field(default=False, compare=False)  # `state migrate` would keep the counts

    @property
    def keeps_counts(self) -> bool:
        return self.kind not in (EditKind.RECOUNT, EditKind.NEW_PIPELINE)

    def __str__(self) -> str:
        if self.kind is EditKind.NONE:
            return "Nothing that a pipeline depends on has changed."
        changed = ", ".join(f"`{statement}`" for statement in self.statements)
        caveat = f" {self.caveat}" if self.caveat and self.keeps_counts else ""
        keep = "run `bbstream state migrate` to keep the counts anyway, "
        consequence = _CONSEQUENCES[self.kind].format(keep * self.can_migrate)
        return f"{changed} changed. {consequence}{caveat}"


def classify_edit(old: Spec, new: Spec) -> Edit:
    """Find the most drastic kind of change between two specs, and the statements of that kind."""
    changes = dict(_changes(old, new))
    kind = max(changes.values(), key=list(EditKind).index, default=EditKind.NONE)
    statements = tuple(keyword for keyword, each in changes.items() if each is kind)
    left = dict(_changes(replace(migrated(old, new), source=new.source), new))
    return Edit(kind, statements, edit_caveat(old, new), EditKind.RECOUNT not in left.values())


def migrated(old: Spec, new: Spec) -> Spec:
    """The old spec with the new one's `where` and `success`: what `state migrate` turns it into.

    The counts can be kept, because editing those two statements doesn't change how they are stored.
    """
    old = replace(old, where=new.where)
    if heir := heir_of(old, new):
        old = replace(old, success=None, outcomes=(NamedOutcome(heir, old.rules),))
    if not (old.outcomes and new.outcomes):
        return old if new.outcomes or old.outcomes else replace(old, success=new.success)
    if old.is_cumulative:  # Keep the old rules, since the saved samples are of the old counters.
        return old
    rules = {each.name: each.rules for each in new.outcomes}
    outcomes = (replace(each, rules=rules.get(each.name, each.rules)) for each in old.outcomes)
    return replace(old, outcomes=tuple(outcomes))


def heir_of(old: Spec, new: Spec) -> str | None:
    """The named outcome that takes over the counts of an unnamed one in a migration.

    The heir is the new outcome with the same test, or else the only new outcome. Under `per` there
    is no heir, because units are saved under hashes that would have to include the outcome's name.
    """
    if old.outcomes or old.per:
        return None
    tests = [canonical(rule.test) for rule in old.rules]
    alike = [each for each in new.outcomes if [canonical(each.rules[-1].test)] == tests]
    if len(alike) > 1:  # prefer the outcome with no `where`, like the unnamed one
        alike = [each for each in alike if each.rules[-1].where is None]
    heirs = alike or new.outcomes
    return heirs[0].name if len(heirs) == 1 else None


def removed_outcomes(old: Spec, new: Spec) -> list[str]:
    kept = {each.name for each in new.outcomes}
    return [each.name for each in old.outcomes if each.name not in kept]


def _changes(old: Spec, new: Spec) -> Iterator[tuple[str, EditKind]]:
    before, after = stated_parts(old), stated_parts(new)
    for info in STATEMENTS.values():
        if before.get(info.keyword) == after.get(info.keyword):
            continue
        recounted = list(_recounted_outcomes(old, new)) if info.keyword == _OUTCOMES else []
        yield from dict.fromkeys(recounted, EditKind.RECOUNT).items() or [(info.keyword, info.edit)]


def _recounted_outcomes(old: Spec, new: Spec) -> Iterator[str]:
    """The outcomes whose saved counts the edit makes wrong. Adding or removing one is safe."""
    ways = (
        (bool(spec.outcomes), bool(spec.within), spec.counts and spec.counts.series)
        for spec in (old, new)
    )
    if len(set(ways)) > 1:
        yield _OUTCOMES
        return
    before = {each.name: canonical(each) for each in old.outcomes}
    for each in new.outcomes:
        if each.name in before and before[each.name] != canonical(each):
            yield f"{_OUTCOMES} {each.name}"


def edit_caveat(old: Spec, new: Spec) -> str | None:
    """A warning for an edit that keeps the counts but may surprise its author, or None."""
    return " ".join(_caveats(old, new)) or None


def _caveats(old: Spec, new: Spec) -> Iterator[str]:
    if new.longest_span > old.longest_span:
        kept = format_duration(old.longest_span) if old.longest_span else "only the open windows"
        yield (
            f"The span of {format_duration(new.longest_span)} reaches past the history that was "
            f"kept ({kept}), so it fills as time passes."
        )
    added = (span for span in new.usual_spans if span not in old.usual_spans)
    if spans := ", ".join(map(format_duration, added)):
        yield (
            f"`usual` over {spans} starts with no history, so it is null and fires nothing at "
            "first."
        )
    if old.split != new.split:
        yield (
            "`srm` holds all history to the new `split`, so this is no way to ramp traffic. "
            "To ramp, count afresh, or give each phase its own key with `by`."
        )
    if names := ", ".join(f"`{name}`" for name in removed_outcomes(old, new)):
        yield f"The counts of a removed outcome are dropped, and its alerts end: {names}."
