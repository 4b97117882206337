"""What is to blame for a key's trouble, as the page shows it."""

from typing import Any

from bbstream.engine import Key
from bbstream.runtime.alerting.wording import failed_of
from bbstream.runtime.blaming import explained_alerts
from bbstream.serving.registry import Running
from bbstream.text import percent, printable

_LONGEST_TEXT = 1000


def blame(running: Running, key: Key) -> dict[str, Any] | None:
    """The key's finding, or None if the spec has no `blame`."""
    starts, explained = running.cache.firing_since(key), explained_alerts(running.pipeline.spec)
    since = max(filter(None, map(starts.get, explained)), default=None)
    if (finding := running.pipeline.blamer.blame(key, since)) is None:
        return None
    return {
        "text": printable(finding.text[:_LONGEST_TEXT]),
        "has_past": finding.before is not None,
        "onset": finding.onset and int(finding.onset),
        "end": finding.end and int(finding.end),
        "slices": [
            {
                "name": printable(str(each)[:_LONGEST_TEXT]),
                "counts": failed_of(each.n - each.failures, each.failures)
                + ", estimated from a sample" * finding.is_estimate,
                "rate": percent(each.rate),
                "before": None if each.before is None else percent(each.before),
                "share": float(each.share),
            }
            for each in finding.slices
        ],
    }
