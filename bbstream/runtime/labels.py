"""Turns any field's name and value into a label that Prometheus and Alertmanager accept."""

import re
from collections.abc import Collection, Iterable

_SPECIAL = {"job", "instance", "le", "quantile"}  # Prometheus gives these meanings of its own


def label_names(
    names: Iterable[str], ours: Collection[str], prefix: str, reserved: Collection[str] = _SPECIAL
) -> list[str]:
    """Turn names into valid label names. One that is `reserved`, is in `ours`, or starts with a
    digit or "__" gets `prefix`. One that is already taken gets a number, as in `region_2`."""
    names, chosen = list(names), list[str]()
    valid = [re.sub(r"[^A-Za-z0-9_]", "_", name) for name in names]
    for name, label in zip(names, valid, strict=True):
        if label in ours or label in reserved or re.match(r"__|\d", label):
            label = prefix + label
        candidates = (f"{label}_{number}" if number > 1 else label for number in range(1, 1000))
        taken = {*ours, *chosen, *names} - ({name} - set(ours))
        chosen.append(next(each for each in candidates if each not in taken))
    return chosen


def label_value(value: str | None) -> str:
    """Null becomes "", and "" becomes "(empty)", as Prometheus takes an empty label for none."""
    if value is None:
        return ""
    return f"({value or 'empty'})" if re.fullmatch(r"(\(+empty\)+)?", value) else value
