"""The specs under some paths, as their files come, change and go.

The files are simply read twice a second. That sees a write, a rename and a swapped symlink alike.
"""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from bbstream.clock import Clock
from bbstream.errors import BbstreamError, UsageError
from bbstream.lang import parse
from bbstream.lang.reader import read_text, specs_under
from bbstream.spec.model import Spec

logger = logging.getLogger(__name__)

# A half-written file may well parse, and a file may be gone only until it is renamed into place.
_SECONDS_TO_SETTLE = 0.6
_SECONDS_TO_BE_GONE = 3


@dataclass
class SpecFile:
    path: Path
    spec: Spec | None = None  # the last version that parsed
    error: str | None = None  # of the version that is there now
    seen: str | None = None
    seen_at: float = 0
    loaded: str | None = None

    @property
    def name(self) -> str:
        return self.spec.name if self.spec else self.path.stem


class SpecFolder:
    def __init__(self, paths: Sequence[Path], clock: Clock) -> None:
        for path in paths:
            if not path.exists():
                raise UsageError(f"{path}: there is no such file or folder")
        self.files: dict[Path, SpecFile] = {}
        self._paths = paths
        self._clock = clock
        self.scan(waits=False)

    def scan(self, *, waits: bool = True) -> None:
        now = self._clock.monotonic()
        try:
            found = [file for path in self._paths for file in specs_under(path)]
        except OSError:
            found = []  # in mid-swap. The files that are known are still looked at
        for path in dict.fromkeys([*self.files, *found]):
            file = self.files.setdefault(path, SpecFile(path))
            if (text := _text(file)) != file.seen:
                file.seen, file.seen_at = text, now
            if text is None:
                if now - file.seen_at >= _SECONDS_TO_BE_GONE and not file.path.exists():
                    del self.files[path]
            elif text != file.loaded and (not waits or now - file.seen_at >= _SECONDS_TO_SETTLE):
                _load(file, text)


def _text(file: SpecFile) -> str | None:
    try:
        return read_text(file.path)
    except UsageError as error:
        file.error, file.loaded = str(error), None
        return None


def _load(file: SpecFile, text: str) -> None:
    path, file.loaded = file.path, text
    try:
        file.spec, file.error = (
            parse(text, name=path.stem, origin=str(path), folder=path.parent),
            None,
        )
    except BbstreamError as error:
        file.error = str(error)
        logger.error("%s", error)
        return
    for warning in file.spec.warnings:
        logger.warning("%s", warning)
