"""Runs a command as bbstream was at an earlier commit, so that the two can be compared."""

import subprocess
from pathlib import Path

from benchmarks.timing import Cost

FIRST_RELEASE, LAST_RELEASE = "4661429", "8c25582"


def at_commit(commit: str, folder: Path, command: list[str]) -> list[str]:
    """The commit is checked out under the folder, and uses the libraries that are installed now."""
    if not (tree := folder / commit).exists():
        subprocess.run(["git", "clone", "-qn", Path(__file__).parents[1], tree], check=True)
        subprocess.run(["git", "-C", tree, "checkout", "-q", commit], check=True)
        (tree / "grammar").rename(tree / "bbstream" / "grammar")
    return ["env", f"PYTHONPATH={tree}", *command]


def compared(cost: Cost, commit: str, before: Cost) -> tuple[str, str, str]:
    """The cells of a row: our cost, the commit's, and their ratios."""
    time, memory = cost.seconds / before.seconds, cost.megabytes / before.megabytes
    ours, theirs = (f"{each.seconds:.1f} s, {each.megabytes:.0f} MB" for each in (cost, before))
    return ours, f"commit {commit}: {theirs}", f"{time:.2f}x its time, {memory:.2f}x its memory"
