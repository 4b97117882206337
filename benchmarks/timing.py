"""Times whole processes, start-up included."""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import orjson

from benchmarks.data import Counts

PEERS = Path(__file__).with_name("peers")
PRIOR = "prior mix 0.5 Beta(20,20) + 0.5 Beta(30,10)"
MODEL = f"{PRIOR}; report map, mean, se, predictive M=10, evidence"
SPEC = f"success ok; by service; {MODEL}"

# A child inherits its parent's peak memory, so a small process stands in between. It adds the
# peaks of the command's own children, on Linux.
_LAUNCHER = """
import contextlib, glob, os, re, subprocess, sys, threading, time
start, child, peaks = time.perf_counter(), subprocess.Popen(sys.argv[2:]), {}
def watch():
    while not time.sleep(0.1):
        for listing in glob.glob(f"/proc/{child.pid}/task/*/children"):
            with contextlib.suppress(OSError, TypeError):
                for pid in open(listing).read().split():
                    status = open(f"/proc/{pid}/status").read()
                    peaks[pid] = int(re.search(r"VmHWM:\\s*(\\d+)", status)[1])
threading.Thread(target=watch, daemon=True).start()
_, status, usage = os.wait4(child.pid, 0)
kilobytes = usage.ru_maxrss / (1024 if sys.platform == "darwin" else 1) + sum(peaks.values())
open(sys.argv[1], "w").write(f"{time.perf_counter() - start} {kilobytes * 1024 / 1e6}")
sys.exit(os.waitstatus_to_exitcode(status))
"""


class Cost(NamedTuple):
    seconds: float
    megabytes: float


@dataclass(frozen=True)
class Bench:
    folder: Path
    events: int
    repeats: int

    def process(self, command: list[str], expected: Counts | None = None) -> Cost:
        """Run a command, and check the reports that it prints against `expected`."""
        output, cost = self.folder / "output", self.folder / "cost"
        with output.open("wb") as out:
            launch = [sys.executable, "-S", "-c", _LAUNCHER, str(cost), *command]
            done = subprocess.run(launch, stdout=out, stderr=subprocess.PIPE, cwd=self.folder)
        if done.returncode:
            raise SystemExit(f"{command} failed:\n{done.stderr.decode()[-2000:]}")
        if expected is not None:
            with output.open("rb") as lines:
                check(command, lines, expected)
        return Cost(*map(float, cost.read_text().split()))

    def in_turn(self, contestants: Mapping[str, Callable[[], Cost]]) -> dict[str, Cost]:
        """Medians. Taking turns spreads any drift in the machine's speed over all of them."""
        os.sync()  # or the first would share the machine with the writing of the data
        rounds = [{name: run() for name, run in contestants.items()} for _ in range(self.repeats)]
        return {
            name: Cost(*map(statistics.median, zip(*(r[name] for r in rounds), strict=True)))
            for name in contestants
        }


def bbstream(spec: str, *arguments: object) -> list[str]:
    return [sys.executable, "-m", "bbstream", "run", "-e", spec, *map(str, arguments)]


def peer(name: str, *arguments: object) -> list[str]:
    return [sys.executable, str(PEERS / f"{name}.py"), *map(str, arguments)]


def check(who: object, lines: Iterable[bytes], expected: Counts) -> None:
    reports = map(orjson.loads, lines)
    last = {key: (r["successes"], r["n"]) for r in reports for key in r["key"].values()}
    if last != expected:
        raise SystemExit(f"The counts of {who} are wrong.")


def cpu_seconds(pid: int) -> float:
    """On Linux."""
    user, system = Path(f"/proc/{pid}/stat").read_text().split()[13:15]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def unique(prefix: str) -> str:
    return f"{prefix}-{time.time_ns()}"


def row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)
