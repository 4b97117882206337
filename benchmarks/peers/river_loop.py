"""One River Beta a key, updated event by event."""

import sys
from collections import defaultdict
from pathlib import Path

import orjson
from river import proba

posteriors = defaultdict(lambda: proba.Beta(20, 20))
with Path(sys.argv[1]).open("rb") as lines:
    for line in lines:
        event = orjson.loads(line)
        posteriors[event["service"]].update(event["ok"])

for service, beta in posteriors.items():
    report = {"key": {"service": service}, "successes": beta.alpha - 20, "n": beta.n_samples}
    print(orjson.dumps(report | {"map": beta.mode}).decode())
