"""Finds the slices to blame in any input that `run` can read, and opens no output or state."""

import logging
import os
import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from bbstream.causes.inquiry import Answer, Question, inquire
from bbstream.clock import wall_clock
from bbstream.events.model import Events
from bbstream.events.reader import EventReader
from bbstream.runtime.io.connections import Connections
from bbstream.runtime.io.endpoints import STANDARD, source_of
from bbstream.runtime.offline import read_events
from bbstream.runtime.options import Options
from bbstream.spec.addresses import Address
from bbstream.spec.durations import UNITS
from bbstream.spec.model import Spec

logger = logging.getLogger(__name__)

_METRICS_PAST = UNITS["d"]  # how much of Prometheus's history is read with no --since
_GLANCE = 1000  # how many events are read first, to learn the names of their fields


def blame_inputs(
    spec: Spec,
    question: Question,
    options: Options,
    on_progress: Callable[[str, float], object] = lambda _task, _share: None,
) -> Answer:
    """Reads `options.inputs`, or else the spec's own input."""
    source, since = source_of(spec, options.inputs), question.since
    if source == STANDARD and os.isatty(0):
        logger.info("No input was named, so type events here, one a line. Ctrl-D ends them.")
    if since is None and source.kind == "prometheus":  # Prometheus has no start to read from
        since = (wall_clock() if question.at is None else question.at) - _METRICS_PAST
    with ExitStack() as stack:
        if source.traits.is_path and not (question.by or spec.blame):
            source = replace(source, names=tuple(_lasting(name, stack) for name in source.names))
        options = replace(options, inputs=source, since=since if source.traits.is_stream else None)
        reading = partial(on_progress, "Reading")
        return inquire(
            spec,
            question,
            lambda reader: read_events(reader.spec, options, on_progress=reading, reader=reader),
            partial(_glance, source, options),
            is_stamped=source.traits.is_stream,
            on_progress=partial(on_progress, "Weighing"),
        )


def _glance(address: Address, options: Options, reader: EventReader) -> Iterator[Events]:
    connections, count = Connections(replace(options, until_end=True)), 0
    with closing(connections.source(address, reader, None)) as source:
        while count < _GLANCE and not source.is_exhausted:
            if events := source.poll(timeout=0.1, limit=_GLANCE):
                count += events.accepted.height
                yield events


def _lasting(name: str, stack: ExitStack) -> str:
    """Copies a pipe to a temporary file, because choosing the fields reads the input twice."""
    if name != "-" and not Path(name).is_fifo():
        return name
    folder = stack.enter_context(TemporaryDirectory(prefix="bbstream-"))
    copy = Path(folder, "stdin" if name == "-" else Path(name).name)
    pipe = sys.stdin.buffer if name == "-" else stack.enter_context(Path(name).open("rb"))  # noqa: SIM115
    with copy.open("wb") as file:
        shutil.copyfileobj(pipe, file)
    return str(copy)
