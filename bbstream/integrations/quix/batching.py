"""A Quix Streams operator that works on many messages at once.

Reading and evaluating cost about as much for a thousand events as for one. So messages are held for
a moment, and their results go downstream in order, each with its own message's metadata. Nothing is
held across a commit: the operator is also a sink, and Quix flushes its sinks before it commits.

Quix Streams has no public way to add an operator, so the extra `quix` pins its minor version.
"""

import logging
import time
from collections.abc import Callable, Iterable
from contextvars import Context, copy_context
from typing import Any, NamedTuple

from quixstreams import Application, message_context
from quixstreams.core.stream.functions import StreamFunction, VoidExecutor
from quixstreams.dataframe import StreamingDataFrame
from quixstreams.models import Row
from quixstreams.sinks import BaseSink

_quix_logger = logging.getLogger("quixstreams.app")
_MOST_HELD = 5000
_SECONDS_BETWEEN_BATCHES = 0.1


class Message(NamedTuple):
    value: Any
    key: Any
    timestamp: int
    headers: Any
    context: Context  # run `message_context` in this to get the topic and offset


# Returns any number of results, each with the index of the message that it belongs to.
Process = Callable[[list[Message]], Iterable[tuple[int, Any]]]


def in_batches(frame: StreamingDataFrame, app: Application, process: Process) -> StreamingDataFrame:
    """Like Quix's `apply` with `expand=True`, but `process` gets many messages at once."""
    batcher = _Batcher(process, app._on_processing_error)  # noqa: SLF001 (pinned)
    frame._registry.register_periodic_task(batcher.flush_if_due)  # noqa: SLF001 (pinned)
    frame.processing_context.sink_manager.register(batcher)
    return frame.__dataframe_clone__(stream=frame.stream.add_function(batcher))


class _Batcher(StreamFunction, BaseSink):
    def __init__(self, process: Process, on_error: Callable[..., bool]) -> None:
        StreamFunction.__init__(self, self.add)
        BaseSink.__init__(self)
        self._process = process
        self._on_error = on_error
        self._held: list[Message] = []
        self._due_at = 0.0  # the next flush time, so the first message after a lull needn't wait

    def get_executor(self, *child_executors: VoidExecutor) -> VoidExecutor:
        self._downstream = self._resolve_branching(*child_executors)
        return self.add

    def add(self, value: Any, key: Any, timestamp: int, headers: Any, *_: Any, **__: Any) -> None:
        self._held.append(Message(value, key, timestamp, headers, copy_context()))

    def flush_if_due(self) -> None:
        """Quix calls this after each poll, whether or not it brought a message."""
        if self._held and (len(self._held) >= _MOST_HELD or time.monotonic() >= self._due_at):
            self.flush()

    def flush(self) -> None:
        held, self._held = self._held, []
        for index, result in sorted(self._process(held), key=lambda pair: pair[0]) if held else ():
            _, key, timestamp, headers, context = held[index]
            try:
                context.run(self._downstream, result, key, timestamp, headers)
            except Exception as error:
                row = Row(result, key, timestamp, context.run(message_context), headers)
                if not self._on_error(error, row, _quix_logger):
                    raise
        self._due_at = time.monotonic() + _SECONDS_BETWEEN_BATCHES

    def on_paused(self) -> None:
        """Drop the held messages: another sink has paused the input, and Quix will resend them."""
        self._held = []
