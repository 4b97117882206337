"""Runs bbstream and its peers in turn on seeded data, checks that their counts agree, and prints
medians and ratios.

    python -m benchmarks [SUITE]... [--events N] [--repeats N]
"""

import argparse
import tempfile
from pathlib import Path

from benchmarks import (
    backtest,
    blame,
    files,
    kafka,
    keys,
    latency,
    logs,
    outcomes,
    prometheus,
    quix,
    recovery,
    serve,
    simulate,
    spans,
    units,
)
from benchmarks.timing import Bench

SUITES = {
    "logs": logs.run,
    "files": files.run,
    "release": files.run_beside_release,
    "outcomes": outcomes.run,
    "units": units.run,
    "keys": keys.run,
    "spans": spans.run,
    "backtest": backtest.run,
    "blame": blame.run,
    "simulate": simulate.run,
    "prometheus": prometheus.run,
    "kafka": kafka.run,
    "latency": latency.run,
    "recovery": recovery.run,
    "serve": serve.run,
    "quix": quix.run,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", help=f"of {', '.join(SUITES)}; default: all")
    parser.add_argument("--events", type=int, default=10_000_000, help="Kafka gets 30%% of them")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    print("| work | bbstream | beside | ratio | target |\n|---|---|---|---|---|", flush=True)
    for name in options.suites or SUITES:
        with tempfile.TemporaryDirectory(prefix="bbstream-bench-") as folder:
            SUITES[name](Bench(Path(folder), options.events, options.repeats))


if __name__ == "__main__":
    main()
