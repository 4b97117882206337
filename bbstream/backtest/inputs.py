"""A backtest on the inputs that `run` reads. It opens nothing else that the spec names."""

import logging
import os
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from bbstream.backtest.replay import window_of
from bbstream.backtest.result import Backtest, backtest, counts_alike, lookback
from bbstream.bayes.silence import KEPT_DAYS
from bbstream.clock import format_time
from bbstream.engine import MAX_KEYS, KeyCounts, ReportBatch
from bbstream.errors import UsageError
from bbstream.events.model import Events
from bbstream.runtime.io.endpoints import STANDARD, source_of
from bbstream.runtime.monitors.reports import SpellingLog
from bbstream.runtime.offline import read_events
from bbstream.runtime.options import Options
from bbstream.spec.builtins import GONE_QUIET
from bbstream.spec.durations import UNITS
from bbstream.spec.model import Spec

logger = logging.getLogger(__name__)

_SHORTEST_WARM_UP = UNITS["h"]


def backtest_inputs(
    spec: Spec,
    options: Options,
    *,
    until: int | None = None,
    old: Spec | None = None,
    timelines: int = 0,
    on_progress: Callable[[str, float], object] = lambda _task, _share: None,
) -> Backtest:
    """Backtests `options.inputs`, or else the spec's own. The period starts at `options.since`."""
    window_of(spec)  # refuses a spec that can't be replayed
    source = source_of(spec, options.inputs)
    if old:
        window_of(old, "The old spec")
        # If both specs name one input, use the new spec's: an old copy may be in another folder.
        has_own_input = old.source not in (None, spec.source)
        old = replace(old, source=source_of(old, options.inputs) if has_own_input else source)
    spec = replace(spec, source=source)
    if old and not counts_alike(spec, old):
        _check_second_read(spec, old)
    if source == STANDARD and os.isatty(0):
        logger.info("No input was named, so type events here, one a line. Ctrl-D ends them.")
    start = _start_of_warm_up(options.since, [spec, old] if old else [spec])

    def read(own: Spec, check: Callable[[Events], Events]) -> Iterator[Events]:
        assert own.source
        if own is old:
            again = "the input again" if own.source == source else ", ".join(own.source.shown)
            logger.info("The old spec counts other things, so it reads %s.", again)
        if start is not None and not own.source.traits.is_path:
            logger.info("Reading from %s UTC, to warm the alerts up.", format_time(start))
        reading = replace(options, inputs=own.source, since=start, until=until)
        return read_events(own, reading, check, partial(on_progress, "Reading"))

    result = backtest(
        spec,
        read,
        since=options.since,
        until=until,
        old=old,
        timelines=timelines,
        max_keys=options.max_keys or MAX_KEYS,
        warn=logger.warning,
        on_progress=on_progress,
    )
    keys = ([KeyCounts(each.key, 0, 0, 0, is_fresh=False)] for each in result.keys)
    SpellingLog().observe(ReportBatch(spec, keys))
    return result


def _start_of_warm_up(since: int | None, specs: list[Spec]) -> int | None:
    """Where to start an input that can be opened at a time. Files are always read whole.

    The warm-up is twice the alerts' `lookback`: once to fill their spans, and once more to find
    the start of an incident that is already open.
    """
    if since is None or not any(spec.window for spec in specs):
        return since
    warm_up = max(_SHORTEST_WARM_UP, 2 * max(map(lookback, specs)))
    if any(alert.builtin == GONE_QUIET for spec in specs for alert in spec.alerts):
        warm_up = max(warm_up, (KEPT_DAYS + 1) * UNITS["d"])  # to learn each key's quiet hours
    return max(0, since - warm_up)


def _check_second_read(spec: Spec, old: Spec) -> None:
    if spec.source != old.source or not (spec.source and spec.source.traits.is_path):
        return
    if any(name == "-" or Path(name).is_fifo() for name in spec.source.names):
        raise UsageError(
            "The two specs count different things, so each must read the input, and a pipe can "
            "be read only once. Save it to a file."
        )
