"""The spec files under some paths, as they come, change and go.

A pipeline's pages end when its file is deleted, so these rules keep accidents from ending them:

1. While a folder can't be listed, its files stay, with an error.
2. When a file goes, its spec passes to any unusable file that looks like a broken edit of it.
3. If two files give one name, the file that had it keeps it, or else the one with saved state.
"""

import logging
import os
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from bbstream.clock import Clock
from bbstream.errors import BbstreamError, UsageError
from bbstream.lang import parse
from bbstream.lang.reader import read_text, specs_under
from bbstream.runtime.watcher import WatchedFile
from bbstream.serving.homes import Homes, home_of
from bbstream.serving.registry import failure_text
from bbstream.serving.saved_specs import SavedSpecs, is_edit_of
from bbstream.spec.model import Spec

logger = logging.getLogger(__name__)

_SECONDS_TO_BE_GONE = 3  # how long a file must be missing, as an editor may be replacing it


class SpecFile:
    """`spec` is the last version that could run, and `error` says why the present one can't.

    If no version could run since the start, `spec` is the one that the file's pipeline has saved.
    """

    def __init__(self, path: Path, clock: Clock) -> None:
        self.path = path
        self.watched = WatchedFile(path, clock)
        self.spec: Spec | None = None
        self.error: str | None = None
        self.parsed: Spec | None = None  # the present version, whether or not it can run
        self._is_for_serve = True  # False if the present version parses, but `serve` skips it
        self.modified_at = 0.0  # in epoch seconds
        # Lookups of the spec saved with a pipeline's state. `search` finds one to run if this file
        # is unusable. `claim` shows whether this file owns a name that another file has too.
        self.search: Future[Spec | None] | None = None
        self.claim: Future[Spec | None] | None = None

    @property
    def name(self) -> str:
        spec = self.spec or self.parsed
        return spec.name if spec else self.path.stem

    @property
    def is_skipped(self) -> bool:
        """Whether the file is a valid spec, but has never been one that `serve` can run."""
        return self.spec is None and not self._is_for_serve

    def load(self, homes: Homes) -> None:
        path, text = self.path, self.watched.text
        self.parsed, self._is_for_serve = None, True
        try:
            text = read_text(path) if text is None else text  # if unreadable, reread to raise why
            self.parsed = spec = parse(text, name=path.stem, origin=str(path), folder=path.parent)
            if why := homes.why_skipped(spec):
                self._is_for_serve = False
                raise UsageError(why)
            homes.check(spec)
        except Exception as error:  # even a bug of ours must not end the other pipelines
            self.error = failure_text(error)
            if not self.is_skipped:
                is_bug = not isinstance(error, BbstreamError)
                logger.error("%s can't be used:\n%s", path, self.error, exc_info=is_bug)
            elif self.parsed and self.parsed.source:
                logger.warning("%s is skipped. %s", path, self.error)
            return
        self.spec, self.error = spec, None
        with suppress(OSError):
            self.modified_at = path.stat().st_mtime
        for warning in spec.warnings:
            logger.warning("%s", warning)


class SpecFolder:
    def __init__(self, paths: Sequence[Path], clock: Clock) -> None:
        for path in paths:
            if not path.exists():
                raise UsageError(f"{path}: there is no such file or folder")
        self.files: dict[Path, SpecFile] = {}
        self.named: dict[str, SpecFile] = {}  # the files that have a pipeline, by pipeline name
        self.error: str | None = None  # why a folder can't be listed
        self._folders = {path: path if path.is_dir() else path.parent for path in paths}
        self._mounts = set(filter(os.path.ismount, self._folders.values()))
        self._clock = clock
        self._is_first_scan = True

    def scan(self, homes: Homes, saved_specs: SavedSpecs) -> None:
        lost = self._list()
        for path, file in list(self.files.items()):
            if error := next((lost[root] for root in lost if path.is_relative_to(root)), None):
                # Reset the watcher, so that the file is reread once its folder can be listed again.
                file.watched, file.error = WatchedFile(path, self._clock), error
            else:
                self._follow(file, homes, saved_specs)
        for file in self.files.values():
            if file.search and file.search.done():
                saved, file.search = file.search.result(), None
                self._adopt(file, saved)
        self._give_out_names(saved_specs)
        self._is_first_scan = False

    def _list(self) -> dict[Path, str]:
        """Add the new files, and return the error of each served path that can't be listed."""
        lost = {}
        for root, folder in self._folders.items():
            try:
                folder.stat()
                if folder in self._mounts and not os.path.ismount(folder):
                    raise OSError(0, "It is no longer mounted")
                for path in specs_under(root):
                    if path not in self.files and path != folder:
                        self.files[path] = SpecFile(path, self._clock)
            except OSError as error:
                lost[root] = f"{error.filename or folder} can't be listed: {error.strerror}."
        before, self.error = self.error, next(iter(lost.values()), None)
        if self.error and self.error != before:
            logger.error("%s Its specs run on as they were.", self.error)
        return lost

    def _follow(self, file: SpecFile, homes: Homes, saved_specs: SavedSpecs) -> None:
        has_changed = file.watched.has_changed(at_once=self._is_first_scan)
        if file.watched.text is None and not os.path.exists(file.path):  # noqa: PTH110
            if self._clock.monotonic() - file.watched.changed_at >= _SECONDS_TO_BE_GONE:
                self._remove(file)
        elif has_changed:
            _cancel_searches(file)
            file.load(homes)
            if file.spec is None:
                file.search = saved_specs.of_text(file.watched.text or "", file.path.stem)

    def _remove(self, gone: SpecFile) -> None:
        _cancel_searches(self.files.pop(gone.path))
        for file in self.files.values():
            text, spec = file.watched.text or "", gone.spec
            if spec and file.spec is None and is_edit_of(spec, text, file.path.stem):
                self._adopt(file, spec)

    def _adopt(self, file: SpecFile, saved: Spec | None) -> None:
        pipelines = (_pipeline(each.spec) for each in self.files.values() if each.spec)
        if saved and _pipeline(saved) not in pipelines:
            _cancel_searches(file)
            file.spec = replace(saved, folder=file.path.parent)
            if file.error:
                logger.error("%s can't be used, so the saved spec runs: %s", file.path, file.error)

    def _give_out_names(self, saved_specs: SavedSpecs) -> None:
        rivals: dict[str, list[SpecFile]] = {}
        for file in self.files.values():
            if file.spec:
                rivals.setdefault(file.name, []).append(file)
        chosen = {name: self._choose(name, files, saved_specs) for name, files in rivals.items()}
        self.named = {name: file for name, file in chosen.items() if file}

    def _choose(self, name: str, files: list[SpecFile], saved_specs: SavedSpecs) -> SpecFile | None:
        """Return the file that gets the name, or None while the saved specs are being read."""
        if holder := self.named.get(name):
            return max(files, key=lambda each: (each is holder, _home(each) == _home(holder)))
        if len(files) == 1:
            return files[0]
        claims = {}
        for file in files:
            assert file.spec
            file.claim = file.claim or saved_specs.of_pipeline(*_pipeline(file.spec))
            claims[file] = file.claim
        if not all(claim.done() for claim in claims.values()):
            return None
        # Under `--state`, both files find the same saved spec, so prefer the one with its text.
        saved = {file: claim.result() for file, claim in claims.items()}
        return max(files, key=lambda each: (bool(saved[each]), _is_saved_as(each, saved[each])))


def _is_saved_as(file: SpecFile, saved: Spec | None) -> bool:
    return bool(saved and file.spec and saved.text == file.spec.text)


def _pipeline(spec: Spec) -> tuple[str, str]:
    return spec.name, home_of(spec)


def _home(file: SpecFile) -> str | None:
    return home_of(file.spec) if file.spec else None


def _cancel_searches(file: SpecFile) -> None:
    for search in filter(None, (file.search, file.claim)):
        search.cancel()
    file.search = file.claim = None
