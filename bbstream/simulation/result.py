"""What happened in the runs, and its summary."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from bbstream.bayes.arrays import Floats
from bbstream.spec.durations import SECOND

Times = list[list[int]]  # for each run, a list of times in order


@dataclass(frozen=True)
class AlertTimes:
    pages: Times  # each change from `ok` or `pending` to `firing`, of any arm
    ends: Times  # each change from `firing` to `ok`

    @property
    def counts(self) -> Floats:
        return np.array([len(times) for times in self.pages], float)


@dataclass(frozen=True)
class Result:
    runs: int
    alerts: dict[str, AlertTimes]
    passed: int | None  # how many runs the gate let through
    since: int  # when the rate last changed

    def summary(self) -> dict[str, Any]:
        alerts = {}
        for name, alert in self.alerts.items():
            median = float(np.median(waits(alert.pages, self.since))) / SECOND
            alerts[name] = {
                "fired": float(np.mean(alert.counts > 0)),
                "pages": float(alert.counts.mean()),
                "median_seconds": median if math.isfinite(median) else None,
            }
        require = None if self.passed is None else self.passed / self.runs
        return {"runs": self.runs, "alerts": alerts, "require": require}


def waits(times: Times, since: int) -> Floats:
    """From `since` to each run's next time. It is infinite for a run that has none."""
    return np.array([next((t - since for t in own if t > since), math.inf) for own in times], float)
