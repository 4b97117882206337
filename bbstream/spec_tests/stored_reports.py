"""Compares reports with those stored in a file, key by key, whatever their revisions."""

import json
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from bbstream.engine import Report
from bbstream.errors import BbstreamError
from bbstream.lang.printer import format_value
from bbstream.spec_tests.checks import key_and_window

_NEARLY_ZERO = 1e-15


def differences(path: Path, reports: Sequence[Report], tolerance: float) -> Iterator[str]:
    stored, actual = _by_key(_load(path)), _by_key(reports)
    for key in stored | actual:
        old, new = stored.get(key, []), actual.get(key, [])
        if len(old) != len(new):
            yield f"expected {len(old)} reports with the key {key}, actual {len(new)}"
            continue
        for before, after in zip(old, new, strict=True):
            for difference in _compare("", before, after, tolerance):
                yield difference + key_and_window(after)


def store(path: Path, reports: Sequence[Report]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(
        "".join(f"{format_value(_unrevised(report))}\n" for report in reports).encode()
    )


def _load(path: Path) -> list[Report]:
    try:
        reports = [json.loads(line) for line in path.read_bytes().splitlines() if line.strip()]
    except FileNotFoundError:
        raise BbstreamError(f"there is no {path}") from None
    except (ValueError, RecursionError):
        reports = [None]
    if not all(isinstance(report, dict) and "key" in report for report in reports):
        raise BbstreamError(f"{path} does not hold one JSON report a line")
    return reports


def _unrevised(report: Report) -> Report:
    return {name: value for name, value in report.items() if name != "revision"}


def _by_key(reports: Sequence[Report]) -> dict[str, list[Report]]:
    grouped: dict[str, list[Report]] = {}
    for report in reports:
        key = json.dumps(report["key"], sort_keys=True, ensure_ascii=False)
        grouped.setdefault(key, []).append(_unrevised(report))
    return grouped


def _compare(path: str, old: Any, new: Any, tolerance: float) -> Iterator[str]:
    if isinstance(old, dict) and isinstance(new, dict):
        for name in old | new:
            inner = f"{path}.{name}" if path else name
            if name in old and name in new:
                yield from _compare(inner, old[name], new[name], tolerance)
            else:
                yield f"{inner}: {'no longer reported' if name in old else 'not in the file'}"
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for index, (one, other) in enumerate(zip(old, new, strict=True)):
            yield from _compare(f"{path}[{index}]", one, other, tolerance)
    elif old != new and not _is_close(old, new, tolerance):
        yield f"{path}: expected {format_value(old)}, actual {format_value(new)}"


def _is_close(old: Any, new: Any, tolerance: float) -> bool:
    """Whether two measures agree. Counts are whole numbers, and get no tolerance."""
    are_measures = isinstance(old, float) and isinstance(new, float)
    return are_measures and math.isclose(old, new, rel_tol=tolerance, abs_tol=_NEARLY_ZERO)
