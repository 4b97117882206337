"""What a running pipeline shows of itself, to metrics and to a terminal."""

from collections import Counter
from dataclasses import dataclass, field

from bbstream.connectors.protocols import Progress
from bbstream.runtime.ledger import Ledger


@dataclass
class Status:
    """The loop replaces fields whole, so another thread may read them at any time."""

    is_ready: bool = False
    ledger: Ledger = field(default_factory=Ledger)  # of this process
    progress: Progress = field(default_factory=lambda: Progress({}))
    keys: int = 0
    firing: Counter[str] = field(default_factory=Counter)
    commits: int = 0
    commit_seconds: float = 0.0
