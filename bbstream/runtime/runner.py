"""One run from start to verdict."""

import logging
import math
import time
from contextlib import ExitStack, closing

from bbstream.clock import wall_clock
from bbstream.connectors.protocols import CommitLost, Stopped, Store
from bbstream.errors import BbstreamError
from bbstream.runtime.context import Context
from bbstream.runtime.endpoints import is_trial
from bbstream.runtime.gates import GateClosed
from bbstream.runtime.opening import open_pipeline, take_store
from bbstream.runtime.pipeline import Pipeline
from bbstream.spec.model import SECOND

logger = logging.getLogger(__name__)
_SECONDS_TO_STOP = 2.0


class Interrupted(BbstreamError):
    exit_status = 130


def run(context: Context) -> None:
    """Return if the run succeeded, and raise `BbstreamError` if not."""
    spec, options = context.watcher.spec, context.options
    if is_trial(spec, options) and (spec.alerts_to or spec.rejects_to):
        logger.info("With the reports off Kafka, no alert or reject is sent to Kafka either.")
    with ExitStack() as stack:
        if options.metrics:
            from bbstream.runtime.metrics import serving  # slow, and seldom needed

            stack.enter_context(serving(options.metrics, context.status, context.watcher))
        try:
            if store := take_store(context):
                stack.enter_context(closing(store))
            pipeline, misread = _run_until_committed(context, store)
        except Stopped:
            _judge_outage(context)
            return
    logger.info("%s", context.status.ledger)
    if misread:
        raise misread
    _judge(context, pipeline)


def _run_until_committed(
    context: Context, store: Store | None
) -> tuple[Pipeline, BbstreamError | None]:
    while True:
        try:
            with ExitStack() as stack:
                pipeline = open_pipeline(context, store, stack)
                seconds = (context.options.duration or math.inf) / SECOND
                context.deadline = min(context.deadline, time.monotonic() + seconds)
                _read(context, pipeline, context.deadline)
                misread = _misread(context, pipeline)
                _end(context, pipeline, reports=misread is None)
                return pipeline, misread
        except CommitLost as error:
            context.status.is_ready = False
            logger.warning("A commit failed: %s. Going back to the last one that held.", error)
            context.connections.recover()


def _read(context: Context, pipeline: Pipeline, deadline: float) -> None:
    context.status.is_ready = True
    while not (pipeline.source.is_exhausted or context.stop() or time.monotonic() >= deadline):
        pipeline.step()
    context.status.is_ready = False


def _misread(context: Context, pipeline: Pipeline) -> BbstreamError | None:
    """The sign, if any, that the spec doesn't fit the input. Final reports would then mislead."""
    try:
        context.reader.check_fields()
        pipeline.checkpoint.ledger.check()
    except BbstreamError as error:
        if not (context.ledger_at_start and context.ledger_at_start.accepted):
            return error
        logger.warning("%s", error)  # earlier runs did find events, and this one may have had few
    return None


def _end(context: Context, pipeline: Pipeline, *, reports: bool) -> None:
    # Half a file's counts would pass for the whole file's.
    if reports and (pipeline.source.is_live or pipeline.source.is_exhausted):
        if pipeline.store:
            pipeline.engine.pause(wall_clock())
        else:
            pipeline.engine.finish()
    give_up_at = time.monotonic() + _SECONDS_TO_STOP
    pipeline.drain(lambda: context.stop() and time.monotonic() > give_up_at)


def _judge(context: Context, pipeline: Pipeline) -> None:
    source, options, engine = pipeline.source, context.options, pipeline.engine
    is_mid_file = not (source.is_live or source.is_exhausted)
    is_cut_short = (
        context.stop() and not source.is_exhausted and (options.until_end or options.duration)
    )
    if context.gates.are_set and (is_mid_file or is_cut_short or engine.counts.is_behind):
        raise GateClosed("The run was stopped early, so its gate stays closed.")
    if is_mid_file and not pipeline.store:
        raise Interrupted("Stopped before the end of the input, so there are no final reports.")
    compare, ledger = engine.spec.compare, pipeline.checkpoint.ledger
    lacks_baseline = (
        compare and compare.baseline is not None and not engine.course.has_seen_baseline
    )
    if compare and lacks_baseline and (ledger.accepted or ledger.filtered) and not is_mid_file:
        raise BbstreamError(
            f'No event had the baseline, {compare.field.name} "{compare.baseline}". '
            "Check its spelling and letter case."
        )
    context.gates.decide(context.status.ledger.accepted)


def _judge_outage(context: Context) -> None:
    if context.gates.are_set:
        raise GateClosed("The run was stopped early, so its gate stays closed.")
    if not context.keeps_state:
        raise BbstreamError("Stopped while waiting for Kafka. Some reports may not have been sent.")
    logger.info("Stopped while waiting for Kafka. The next run goes on from the last commit.")
