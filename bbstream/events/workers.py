"""Processes that decode JSON beside the main one, because msgspec holds the GIL.

Each reads its work from a pipe, so it ends with its parent, however that ends.
"""

import os
import pickle
import queue
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

from bbstream.errors import BbstreamError

T = TypeVar("T")
_PIPE_BYTES = 2**20
# Or glibc would fault in fresh pages for every block.
_REUSE_BUFFERS = {"MALLOC_MMAP_THRESHOLD_": str(16 << 20), "MALLOC_TRIM_THRESHOLD_": str(32 << 20)}
_PROGRAM = "import sys; sys.path = sys.argv[1:]; import bbstream.events.workers as w; w.serve()"


class Workers:
    """Once `is_allowed`, each thread that calls at the same time gets a process of its own."""

    def __init__(self) -> None:
        self.is_allowed = False
        self._idle: queue.SimpleQueue[subprocess.Popen[bytes]] = queue.SimpleQueue()

    def call(self, function: Callable[..., T], *arguments: Any) -> T:
        if not self.is_allowed:
            return function(*arguments)
        try:
            process = self._idle.get_nowait()
        except queue.Empty:
            process = _start()
        assert process.stdin and process.stdout
        try:
            pickle.dump((function, arguments), process.stdin)
            process.stdin.flush()
            result: T = pickle.load(process.stdout)
        except (OSError, EOFError, pickle.UnpicklingError):
            status = _stop(process)
            raise BbstreamError(f"A process that decodes JSON ended with {status}.") from None
        self._idle.put(process)
        return result

    def close(self) -> None:
        """No call may be under way."""
        self.is_allowed = False
        while not self._idle.empty():
            _stop(self._idle.get())


def _start() -> subprocess.Popen[bytes]:
    # In a session of its own, it doesn't get the terminal's Ctrl-C.
    return subprocess.Popen(
        [sys.executable, "-c", _PROGRAM, *sys.path],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        pipesize=_PIPE_BYTES,
        start_new_session=True,
        env=_REUSE_BUFFERS | os.environ,
    )


def _stop(process: subprocess.Popen[bytes]) -> int:
    with suppress(OSError), process:
        process.kill()
    return process.wait()


def serve() -> None:
    with suppress(EOFError, BrokenPipeError, pickle.UnpicklingError):
        while True:
            function, arguments = pickle.load(sys.stdin.buffer)
            pickle.dump(function(*arguments), sys.stdout.buffer)
            sys.stdout.buffer.flush()
