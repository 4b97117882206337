"""Cuts the reports that are due into batches, so that memory stays bounded however many are due."""

from collections.abc import Callable, Iterator

from bbstream.engine.batch import ReportBatch
from bbstream.engine.counts import Forgotten
from bbstream.engine.limits import Limit
from bbstream.engine.rows import Closed, Item
from bbstream.spec.measures import Needs
from bbstream.spec.model import Spec

REPORTS_PER_BATCH = 10_000
_NUMBERS_PER_BATCH = 1_000_000


def next_batch(
    spec: Spec,
    due: Iterator[Item],
    with_alerts: Callable[[ReportBatch], None],
    room: int,
) -> ReportBatch | None:
    """Take one batch from `due`, and leave the rest unread."""
    groups: list[Item] = []
    for group in due:
        groups.append(group)
        room -= 1 if isinstance(group, Forgotten) else len(group)
        if room <= 0:
            break
    if not groups:
        return None
    batch = ReportBatch(spec, groups)
    with_alerts(batch)
    return batch


def within_limit(due: Iterator[Item], arms: Limit) -> Iterator[Item]:
    for group in due:
        arms.check(max(group.group_sizes) if isinstance(group, Closed) else len(group))
        yield group


def most_reports(spec: Spec) -> int:
    """The most reports in a batch: fewer if they hold long lists, or read each step of a span."""
    width = sum(
        value
        for item in spec.report
        for name, value in dict(item.measure.arguments).items()
        if name == "M" and isinstance(value, int)
    )
    for each in (*spec.quantities(), *spec.gated):
        if spec.window and each.span and each.definition.needs is Needs.STEPS:
            width += 2 * each.span // spec.window.step
    return _NUMBERS_PER_BATCH // (width + 1) + 1
