"""A pipeline's folder, on any file system that Spark can reach.

    commits/N   what the driver keeps, as JSON. Creating this file is what commits step N.
    counts/…    the keys' saved entries, as Parquet folders (see state.py)
    query/      Spark's own checkpoint, with the offsets of each micro-batch

A commit names the last micro-batch that it includes, so one that Spark replays is skipped.
"""

from dataclasses import dataclass, field
from typing import Any

import orjson
from pyspark.sql import SparkSession

from bbstream.errors import BbstreamError, UsageError
from bbstream.integrations.spark.state import Segment
from bbstream.runtime.records import RecordCounts
from bbstream.stored import from_stored, to_stored

FORMAT = 2  # format 1 had no "segments", only the name of a single segment under "counts"
_NAMES = "number batch segments keys shared topics files lengths ledger"
START_AFRESH = "To count again from the start, use a new folder."


@dataclass
class Commit:
    number: int = 0
    batch: int = -1
    segments: list[Segment] = field(default_factory=list)
    keys: int = 0
    shared: dict[str, bytes] = field(default_factory=dict)  # saved entries that belong to no key
    topics: dict[str, str | None] = field(default_factory=dict)  # each topic's ID
    files: dict[str, str] = field(default_factory=dict)  # each counted file's `File.stamp`, by path
    lengths: dict[str, int] = field(default_factory=dict)  # each output file's committed length
    records: RecordCounts = field(default_factory=RecordCounts)

    def to_json(self) -> bytes:
        saved = to_stored(self, _NAMES) | {"format": FORMAT, "ledger": self.records.by_name()}
        saved["segments"] = [tuple(each) for each in self.segments]
        return orjson.dumps(saved, default=bytes.decode)

    @classmethod
    def read(cls, saved: dict[str, Any]) -> "Commit":
        if saved["format"] == 1:
            saved["segments"] = [[saved["counts"], None]] if saved["counts"] else []
        saved["segments"] = [Segment(*each) for each in saved["segments"]]
        saved["shared"] = {name: value.encode() for name, value in saved["shared"].items()}
        return from_stored(cls, _NAMES, saved | {"ledger": RecordCounts.read(saved["ledger"])})


class CheckpointFolder:
    def __init__(self, spark: SparkSession, folder: str) -> None:
        # Spark has no public way to rename or delete a file, but Hadoop beneath it has.
        session: Any = spark
        try:
            self._hadoop = session._jvm.org.apache.hadoop  # noqa: SLF001 (guarded)
            settings = session._jsparkSession.sessionState().newHadoopConf()  # noqa: SLF001
        except AttributeError:
            raise UsageError(
                "This Spark session can't keep a checkpoint: Spark Connect gives no access to its "
                "file systems. Use `reports` or leave out --state, or run under spark-submit."
            ) from None
        root = self._hadoop.fs.Path(folder)
        self._files = root.getFileSystem(settings)
        self.folder = str(self._files.makeQualified(root).toString())
        self.query, self.counts = f"{self.folder}/query", f"{self.folder}/counts"
        if self._exists("state.sqlite"):
            raise UsageError(f"{folder} holds the local engine's state. Give Spark its own folder.")

    def load(self) -> Commit:
        if not (number := self._last_number()):
            return Commit()
        commit = self._read(number)
        if commit.batch >= 0 and not self._exists(f"query/offsets/{commit.batch}"):
            raise self._incomplete("its place in the input is")
        return commit

    def check_follows(self, commit: Commit, batch: int) -> None:
        if batch != commit.batch + 1:
            raise self._incomplete("its latest counts are")

    def save(self, commit: Commit) -> None:
        if self._last_number() != commit.number - 1:
            raise BbstreamError(f"Another run is using {self.folder}, so this one stops.")
        draft = self._path(f"commits/draft-{commit.number}")
        stream = self._files.create(draft)
        stream.write(commit.to_json())
        stream.hsync()
        stream.close()
        if not self._files.rename(draft, self._path(f"commits/{commit.number}")):
            raise BbstreamError(f"Can't save state in {self.folder}. The last good state stands.")
        self._drop_all_but(commit)

    def _read(self, number: int) -> Commit:
        stream = self._files.open(self._path(f"commits/{number}"))
        text = stream.readAllBytes()
        stream.close()
        try:
            saved = orjson.loads(text)
            if saved["format"] > FORMAT:
                raise BbstreamError(f"{self.folder} is from a newer bbstream. Upgrade bbstream.")
            return Commit.read(saved)
        except (KeyError, TypeError, ValueError):
            raise self._incomplete("its last commit is damaged or") from None

    def _drop_all_but(self, commit: Commit) -> None:
        segments = {segment.name for segment in commit.segments}
        for folder, kept in (("commits", {str(commit.number)}), ("counts", segments)):
            for name in set(self._names(folder)) - kept:
                self._files.delete(self._path(f"{folder}/{name}"), True)

    def _last_number(self) -> int:
        return max((int(name) for name in self._names("commits") if name.isdecimal()), default=0)

    def _names(self, folder: str) -> list[str]:
        found = self._files.listStatus(self._path(folder)) if self._exists(folder) else []
        return [status.getPath().getName() for status in found]

    def _exists(self, name: str) -> bool:
        return bool(self._files.exists(self._path(name)))

    def _path(self, name: str) -> Any:
        return self._hadoop.fs.Path(f"{self.folder}/{name}")

    def _incomplete(self, what: str) -> BbstreamError:
        return BbstreamError(
            f"The state in {self.folder} can't be used: {what} missing. "
            f"Restore it from a backup. {START_AFRESH}"
        )
