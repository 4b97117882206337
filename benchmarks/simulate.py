"""The CPU time of `bbstream simulate` on two shipped specs, start-up included."""

import resource
import statistics
import sys
from pathlib import Path

from benchmarks.timing import Bench, row

_SPECS = Path(__file__).parents[1] / "specs"
_CASES = {
    "1,000 runs of 60 daily looks": "ab-test.bbs --rate 4% --traffic 1000/d --for 60d --runs 1000",
    "20 runs of 30 days of slo.bbs": "slo.bbs --rate 99.95% --traffic 30/m --for 30d --runs 20",
}


def run(bench: Bench) -> None:
    for work, arguments in _CASES.items():
        spec, *options = arguments.split()
        command = [sys.executable, "-m", "bbstream", "simulate", str(_SPECS / spec), *options]
        seconds = statistics.median(_cpu_seconds(bench, command) for _ in range(bench.repeats))
        row(f"simulate {work}", f"{seconds:.1f} s of CPU", "", "", "under 60 s")


def _cpu_seconds(bench: Bench, command: list[str]) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    bench.process(command)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
