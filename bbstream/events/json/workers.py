"""Worker processes that decode JSON in parallel, which threads can't, as msgspec holds the GIL.

A worker reads its tasks from a pipe, so it exits when its parent does, even after a crash.
"""

import mmap
import os
import pickle
import queue
import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from bbstream.errors import BbstreamError

T = TypeVar("T")
_PIPE_BYTES = 2**20
_SPARE_BYTES = 2**16  # extra shared memory, so that a slightly longer block needs no new `mmap`
_PROGRAM = f"import sys; sys.path = sys.argv[2:]; import {__name__} as w; w.serve()"


class Workers:
    """Gives each calling thread a worker process. Until `is_allowed`, calls run in this process."""

    def __init__(self) -> None:
        self.is_allowed = False
        self._idle: queue.SimpleQueue[_Worker] = queue.SimpleQueue()

    def call(self, function: Callable[..., T], data: bytes, *arguments: Any) -> T:
        """Calls the function with `data` as a buffer, followed by the other arguments."""
        if not self.is_allowed:
            return function(data, *arguments)
        try:
            worker = self._idle.get_nowait()
        except queue.Empty:
            worker = _Worker()
        try:
            result = worker.call(function, data, arguments)
        except (OSError, EOFError, pickle.UnpicklingError) as error:
            worker.stop()
            raise BbstreamError(f"A process that decodes JSON has failed: {error}") from None
        self._idle.put(worker)
        return result

    def close(self) -> None:
        """Stops the processes. No call may be under way."""
        self.is_allowed = False
        while not self._idle.empty():
            self._idle.get().stop()


class _Worker:
    def __init__(self) -> None:
        # Input goes through shared memory, which copies it once. The pipe would copy it 3 times.
        if sys.platform == "linux":
            self._shared = os.memfd_create("bbstream")
        else:
            self._shared, path = tempfile.mkstemp()
            Path(path).unlink()
        self._mapped = memoryview(bytearray())
        self._process = subprocess.Popen(
            [sys.executable, "-c", _PROGRAM, str(self._shared), *sys.path],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            pass_fds=[self._shared],
            pipesize=_PIPE_BYTES,
            start_new_session=True,  # so that it doesn't get the terminal's Ctrl-C
        )

    def call(self, function: Callable[..., T], data: bytes, arguments: tuple[Any, ...]) -> T:
        assert self._process.stdin and self._process.stdout
        self._share(data)
        pickle.dump((function, len(data), arguments), self._process.stdin)
        self._process.stdin.flush()
        result: T = pickle.load(self._process.stdout)
        return result

    def _share(self, data: bytes) -> None:
        if len(data) <= len(self._mapped):
            self._mapped[: len(data)] = data  # quicker than `os.write`, which looks up each page
            return
        # The file grows by a write, which fails cleanly if there is no room.
        if os.pwritev(self._shared, [data, bytes(_SPARE_BYTES)], 0) < len(data) + _SPARE_BYTES:
            raise OSError("there is no room to share its input")
        self._mapped = memoryview(mmap.mmap(self._shared, 0))

    def stop(self) -> None:
        with suppress(OSError), self._process:
            self._process.kill()
        os.close(self._shared)


def serve() -> None:
    shared = memoryview(b"")
    with suppress(EOFError, BrokenPipeError, pickle.UnpicklingError):
        while True:
            function, size, arguments = pickle.load(sys.stdin.buffer)
            if size > len(shared):
                shared = memoryview(mmap.mmap(int(sys.argv[1]), 0, access=mmap.ACCESS_READ))
            pickle.dump(function(shared[:size], *arguments), sys.stdout.buffer)
            sys.stdout.buffer.flush()
