"""What the code that reads Prometheus needs to know of a spec."""

from collections.abc import Collection
from dataclasses import dataclass, field

from bbstream.events.warnings import Warnings
from bbstream.spec.model import Window


@dataclass(frozen=True)
class ReadOptions:
    window: Window | None = None
    # True if the spec has a `gone quiet` alert. A step in which scraping failed then gets a rise of
    # zero, so that a monitoring outage is not taken for a silent key.
    judges_silence: bool = False
    labels: Collection[str] = ()  # the labels that the spec reads
    keys: Collection[str] = ()  # the labels that the spec groups or compares by
    summed: Collection[str] = ()  # the metrics that `counts` names
    may_lack: Collection[str] = ()  # the metrics that count failures, which may have no series yet
    warnings: Warnings = field(default_factory=Warnings)

    @property
    def grace(self) -> int:
        """How many milliseconds to wait for late samples. With no window, no sample is too late."""
        return self.window.grace // 1000 if self.window else 0
