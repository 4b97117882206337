"""Runs a page's examples in order, in a fresh folder that holds `specs/` and `docs/examples/`.

| block | what happens |
|---|---|
| a fence with `title="NAME"` | Its text is written to that file, which another block must use. |
| a fence with `title="NAME (add at the end)"` | Its text is appended to that file. |
| `bbs` | It must pass `check` and its own tests, unless its title starts with `broken`. |
| `console` | Each `$ command` is run, and must print the lines under it. |
| `pycon` | It is run as a doctest, with the names that the page's earlier blocks defined. |
| `<!-- needs: kafka, … -->` | Those things are set up, as `stage.py` lists them. |
| `<!-- unseen: … -->` | It is a `console` block that readers don't see, to prepare or to check. |
| any other fence | It is a fault, unless `not_run.py` lists it with its reason. |

In a command's output, `...` stands for any lines, or for any text within a line. Once a page has
needed a service, whose data end at the present, any time stands for any other, and a number such as
25,920,600 is compared to three digits.

A command that doesn't end by itself is written as a reader would run it. Either its output has a
line `^C`, and it is interrupted once the lines above that have come, or it ends in `&`, and runs on
as a job once its lines have come. While a job runs, a command that shows output is tried until
it prints that. `kill %1` stops a job, and waits for it.
"""

import difflib
import doctest
import shutil
import signal
import time
from collections.abc import Iterator
from contextlib import chdir, closing
from pathlib import Path

from bbstream import BbstreamError, parse
from bbstream.spec_tests import run_test
from tools.manual import ROOT
from tools.manual.not_run import is_excused
from tools.manual.pages import (
    Block,
    blocks_of,
    commands_of,
    corrected,
    matches,
    needs_of,
    roughly,
    tidy,
)
from tools.manual.shell import Job, Shell
from tools.manual.stage import SERVICES, SharedBroker, Stage

PATIENCE = 180  # seconds to wait for a job's output, or for its effect
_APPEND = " (add at the end)"
_RUN = ("bbs", "console", "pycon", "needs", "unseen")


def services_of(page: Path) -> set[str]:
    blocks = blocks_of(page.read_text("utf-8"))
    return {need for block in blocks for need in needs_of(block)} & SERVICES


def unchecked_blocks(page: Path) -> list[Block]:
    """Returns the blocks that are neither run, nor used as a file, nor excused."""
    blocks = blocks_of(page.read_text("utf-8"))

    def is_used(title: str | None) -> bool:
        name = title and title.removesuffix(_APPEND)
        return bool(name) and any(name in each.text for each in blocks if each.language in _RUN)

    return [
        block
        for block in blocks
        if not (block.language in _RUN or is_used(block.title) or is_excused(page, block))
    ]


class Reader:
    """Follows one page, and notes each place where the page is wrong."""

    def __init__(self, page: Path, folder: Path, patience: float = PATIENCE) -> None:
        self.faults: list[str] = []
        self.corrections: dict[Block, str] = {}  # `console` blocks, with their real output
        self._page, self._folder, self._patience = page, folder, patience
        self._shell = Shell(folder)
        self._names: dict[str, object] = {}
        self._is_live = False
        for name in ("specs", "docs/examples"):
            shutil.copytree(ROOT / name, folder / name)

    def follow(self, broker: SharedBroker | None = None) -> None:
        """With no `broker`, it stops where the page first needs a service."""
        checks = {
            "bbs": self._check_spec,
            "console": self._run_commands,
            "unseen": self._run_commands,
            "pycon": self._run_python,
        }
        self._stage = Stage(self._folder, self._shell.variables, broker)
        with closing(self._stage), closing(self._shell):
            for block in blocks_of(self._page.read_text("utf-8")):
                self._is_live |= bool(SERVICES.intersection(needs_of(block)))
                if self._is_live and not broker:
                    break
                for need in needs_of(block):
                    self._stage.provide(need)
                if block.title:
                    self._write_file(block)
                if block.language in checks:
                    checks[block.language](block)
            for job in self._shell.jobs.values():
                if not job.is_running:
                    self.faults.append(f"{self._page}: `{job.command}` has ended:\n{job.printed}")

    def _fault(self, block: Block, message: object) -> None:
        self.faults.append(f"{self._page}:{block.line}: {message}")

    def _file_of(self, block: Block) -> Path:
        return self._folder / self._stage.real(block.title.removesuffix(_APPEND))

    def _write_file(self, block: Block) -> None:
        path = self._file_of(block)
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("a" if block.title.endswith(_APPEND) else "w", encoding="utf-8") as file:
            file.write(self._stage.real(block.text))

    def _check_spec(self, block: Block) -> None:
        text, folder = block.text, self._folder / "specs"
        if block.title:
            if block.title.startswith("broken"):
                return
            text, folder = self._file_of(block).read_text("utf-8"), self._file_of(block).parent
        try:
            spec = parse(text, folder=folder)
        except BbstreamError as error:
            self._fault(block, error)
            return
        for test in spec.tests:
            for failure in run_test(spec, test):
                self._fault(block, failure)

    def _run_commands(self, block: Block) -> None:
        transcript = ""
        for command, shown in commands_of(block):
            if command.endswith(" &"):
                self._start(block, command, shown)
            elif "^C" in shown.splitlines():
                self._interrupt(block, command, shown)
            else:
                shown = self._run(block, command, shown)
            transcript += f"$ {command}\n{shown}"
        if transcript != block.text:
            self.corrections[block] = transcript

    def _run(self, block: Block, command: str, shown: str) -> str:
        """Returns what the page should show."""
        for _ in self._tries(longest_pause=2):
            printed = self._stage.shown(self._shell.run(self._stage.real(command)))
            if self._matches(shown, printed) or not (self._shell.jobs and shown):
                break
        if not self._compare(block, command, shown, printed):
            return corrected(shown, printed)
        # An error is the last thing printed, so only output that shows its end can show one.
        if self._shell.status > 0 and tidy(shown).splitlines()[-1:] in ([], ["..."]):
            self._fault(block, f"$ {command}\nexits with {self._shell.status}:\n{printed}")
        return shown

    def _start(self, block: Block, command: str, shown: str) -> None:
        job = self._shell.start_in_background(self._stage.real(command.removesuffix(" &")))
        self._compare(block, command, f"{shown}...\n", self._wait_for(job, shown))

    def _interrupt(self, block: Block, command: str, shown: str) -> None:
        before, after = shown.split("^C\n")
        job = self._shell.start(self._stage.real(command))
        printed = self._wait_for(job, before)
        was_running = job.is_running
        job.send(signal.SIGINT)
        status = self._shell.status = job.finish()
        if self._compare(block, command, f"{before}...\n", printed):
            self._compare(block, command, f"{before}...\n{after}", self._stage.shown(job.printed))
            if status not in (0, 128 + signal.SIGINT) or not was_running:
                when = "after" if was_running else "before"
                self._fault(block, f"$ {command}\nexits with {status} {when} ^C:\n{job.printed}")

    def _wait_for(self, job: Job, shown: str) -> str:
        """Returns the job's output once it starts with these lines, or once it never will."""
        for _ in self._tries(longest_pause=0.1):
            has_ended, printed = not job.is_running, self._stage.shown(job.printed)
            if has_ended or self._matches(f"{shown}...\n", printed):
                break
        return printed

    def _tries(self, longest_pause: float) -> Iterator[None]:
        # After one fault, the rest of the page may wait for things that will never come.
        patience = min(self._patience, 10) if self.faults else self._patience
        deadline, pause = time.monotonic() + patience, 0.05
        yield
        while time.monotonic() < deadline:
            time.sleep(pause := min(1.5 * pause, longest_pause))
            yield

    def _matches(self, shown: str, printed: str) -> bool:
        if matches(shown, printed):
            return True
        return self._is_live and matches(roughly(shown), roughly(printed))

    def _compare(self, block: Block, command: str, shown: str, printed: str) -> bool:
        if self._matches(shown, printed):
            return True
        lines = (tidy(shown).splitlines(), corrected(shown, printed).splitlines())
        difference = difflib.unified_diff(*lines, "shown", "printed", lineterm="")
        jobs = (
            f"Job %{number} last printed:\n{job.printed[-1000:]}"
            for number, job in self._shell.jobs.items()
        )
        self._fault(block, "\n".join([f"$ {command}", *difference, *jobs]))
        return False

    def _run_python(self, block: Block) -> None:
        name, report = self._page.name, []
        test = doctest.DocTestParser().get_doctest(block.text, self._names, name, name, block.line)
        with chdir(self._folder):
            runner = doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS)
            runner.run(test, out=report.append, clear_globs=False)
        self._names = test.globs
        if report:
            self._fault(block, "".join(report))
