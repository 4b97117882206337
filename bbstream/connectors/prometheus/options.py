"""What the code that reads Prometheus needs to know of a spec."""

from collections.abc import Collection
from dataclasses import dataclass, field

from bbstream.events.warnings import Warnings
from bbstream.spec.model import Window


@dataclass(frozen=True)
class ReadOptions:
    window: Window | None = None
    judges_silence: bool = False  # for `gone quiet`, mark the steps that weren't scraped
    labels: Collection[str] = ()  # the labels that the spec reads
    keys: Collection[str] = ()  # the labels that the spec groups or compares by
    summed: Collection[str] = ()  # the metrics that `counts` names
    may_lack: Collection[str] = ()  # the metrics that count failures, which may have no series yet
    warnings: Warnings = field(default_factory=Warnings)

    @property
    def grace(self) -> int:
        """How many milliseconds samples get to arrive. With no window, none can be too late."""
        return self.window.grace // 1000 if self.window else 0
