"""What an engine remembers apart from its keys."""

from dataclasses import dataclass, field

from bbstream.engine.watermark import Watermark


@dataclass
class EngineMetadata:
    """The steps and the emit policy share it, and each changes only its own fields."""

    watermark: Watermark = field(default_factory=Watermark)
    next_emission: int | None = None  # the emit policy's timer, on the wall clock
    trials: int = 0  # under `counts`, all that were ever added
    has_seen_baseline: bool = False
