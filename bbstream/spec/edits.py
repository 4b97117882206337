"""What an edit to a spec means for a pipeline that already has counts."""

import hashlib
from dataclasses import dataclass
from enum import Enum

from bbstream.spec.model import Spec


class EditKind(Enum):
    """From the mildest to the most drastic."""

    NONE = "no change"
    LIVE = "live edit"
    RESTART = "restart"
    RECOUNT = "recount"
    NEW_PIPELINE = "new pipeline"


_CONSEQUENCES = {
    EditKind.LIVE: "A running pipeline takes this up at once and keeps its counts.",
    EditKind.RESTART: "The counts are kept, but a running pipeline must be restarted.",
    EditKind.RECOUNT: (
        "That changes what is counted, so the saved counts no longer apply. "
        "Undo the edit, or run `bbstream state reset` once to count again."
    ),
    EditKind.NEW_PIPELINE: "That makes another pipeline, which starts with no counts.",
}


@dataclass(frozen=True)
class Edit:
    kind: EditKind
    statements: tuple[str, ...] = ()

    def __str__(self) -> str:
        if self.kind is EditKind.NONE:
            return "Nothing that a pipeline depends on has changed."
        changed = ", ".join(f"`{statement}`" for statement in self.statements)
        return f"{changed} changed. {_CONSEQUENCES[self.kind]}"


def classify_edit(old: Spec, new: Spec) -> Edit:
    """The most drastic kind among the changes, with the statements that make it so."""
    before, after = _meaning(old), _meaning(new)
    for kind in reversed(before):
        # Compared as text, because True == 1 and `flag == true` is not `flag == 1`.
        changed = [
            name for name in before[kind] if repr(before[kind][name]) != repr(after[kind][name])
        ]
        if changed:
            return Edit(kind, tuple(changed))
    return Edit(EditKind.NONE)


def revision_of(spec: Spec) -> str:
    """Absent statements are left out, so that a new kind of statement changes no revision."""
    stated = {
        name: part for parts in _meaning(spec).values() for name, part in parts.items() if part
    }
    return hashlib.sha256(ascii(sorted(stated.items())).encode()).hexdigest()[:8]


def _meaning(spec: Spec) -> dict[EditKind, dict[str, object]]:
    return {
        EditKind.LIVE: {
            "prior": spec.prior,
            "report": sorted(spec.report, key=lambda reported: reported.name),
            "alert": sorted(spec.alerts, key=lambda alert: alert.name),
            "emit": spec.emit,
        },
        EditKind.RESTART: {"alerts to": spec.alerts_to, "rejects to": spec.rejects_to},
        EditKind.RECOUNT: {
            "from": spec.source,
            "where": spec.where,
            "success": spec.success,
            "counts": spec.counts,
            "by": spec.by,
            "compare": spec.compare,
            "time": spec.time,
            "window": spec.window,
            "decay": spec.halflife,
        },
        EditKind.NEW_PIPELINE: {"name": spec.name, "to": spec.to},
    }
