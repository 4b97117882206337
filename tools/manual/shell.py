"""Runs a command as a reader would: in a shell, on a terminal that is 100 columns wide.

Importing Polars and SciPy takes longer than most examples do. So a plain `bbstream` command is
forked from a process that has imported them already, and only other commands go to Bash.
"""

import multiprocessing
import os
import pty
import re
import select
import shlex
import signal
import subprocess
import sys
import termios
import threading
from contextlib import suppress
from pathlib import Path

_COLUMNS = 100
_SECONDS_TO_END = 300  # after which a command is taken to hang
_QUOTED = re.compile(r"'[^']*'|\"[^\"$`]*\"")
_SHELL_SYNTAX = re.compile(r"[|&;<>()$`*?~{]")
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_KILL = re.compile(r"kill (?:-(\d+) )?%(\d+)(?:; wait %\2)?")

_PROCESSES = multiprocessing.get_context("forkserver")
_PROCESSES.set_forkserver_preload(
    ["bbstream.cli.run", "bbstream.cli.terminal", "bbstream.runtime.pipeline", "scipy.optimize"]
)


class Job:
    """One command, on a terminal of its own."""

    def __init__(self, command: str, folder: Path, variables: dict[str, str], status: int) -> None:
        self.command = command
        self._screen, self._terminal = pty.openpty()
        termios.tcsetwinsize(self._terminal, (1000, _COLUMNS))
        arguments = (command, folder, variables, os.ttyname(self._terminal), status)
        self._process = _PROCESSES.Process(target=_execute, args=arguments)
        self._process.start()
        self._printed = b""
        self._watcher = threading.Thread(target=self._watch, daemon=True)
        self._watcher.start()

    @property
    def printed(self) -> str:
        """All that it has printed so far, on standard output and standard error."""
        return _COLOUR.sub("", self._printed.decode(errors="replace")).replace("\r\n", "\n")

    @property
    def is_running(self) -> bool:
        return self._watcher.is_alive()

    def send(self, number: int) -> None:
        """Signals the command, and whatever it has started."""
        with suppress(ProcessLookupError):
            os.killpg(self._process.pid, number)

    def finish(self) -> int:
        """Waits for the command's end, and returns its exit status."""
        self._watcher.join(_SECONDS_TO_END)
        has_hung = self.is_running
        self.send(signal.SIGKILL)  # for whatever it left behind
        self._watcher.join()
        self._process.join()
        os.close(self._screen)
        os.close(self._terminal)
        if has_hung:
            raise TimeoutError(f"`{self.command}` doesn't end. It printed:\n{self.printed}")
        return self._process.exitcode

    def _watch(self) -> None:
        screen = [self._screen]
        while select.select([*screen, self._process.sentinel], [], []):
            if not select.select(screen, [], [], 0.02)[0]:
                return
            self._printed += os.read(self._screen, 1 << 16)


class Shell:
    """Keeps what a shell keeps between commands: `$?`, exported variables, and numbered jobs."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.status = 0
        self.jobs: dict[int, Job] = {}
        self.variables = {
            name: value for name, value in os.environ.items() if not name.startswith("BBSTREAM_")
        } | {
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "COLUMNS": str(_COLUMNS),
            "LINES": "1000",
            "TERM": "dumb",  # so no progress bars
            "TZ": "UTC",
            "no_proxy": "localhost,127.0.0.1",
        }

    def run(self, command: str) -> str:
        """Runs a command to its end, and returns what it printed."""
        if command.startswith("export "):
            self._export(command)
            return ""
        if kill := _KILL.fullmatch(command):
            job = self.jobs.pop(int(kill[2]))
            job.send(int(kill[1] or signal.SIGTERM))
            self.status = job.finish()
            return ""
        job = self.start(command)
        self.status = job.finish()
        return job.printed

    def start(self, command: str) -> Job:
        return Job(command, self._folder, self.variables, self.status)

    def start_in_background(self, command: str) -> Job:
        job = self.jobs[max(self.jobs, default=0) + 1] = self.start(command)
        return job

    def close(self) -> None:
        for job in self.jobs.values():
            job.send(signal.SIGTERM)
        while self.jobs:
            self.jobs.popitem()[1].finish()

    def _export(self, command: str) -> None:
        script = ["bash", "-c", f"{command} && env -0"]
        listing = subprocess.check_output(script, cwd=self._folder, env=self.variables, text=True)
        self.variables.update(each.split("=", 1) for each in listing.split("\0")[:-1])
        self.status = 0


def _execute(
    command: str, folder: Path, variables: dict[str, str], terminal: str, last_status: int
) -> None:
    os.login_tty(os.open(terminal, os.O_RDWR))
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(variables)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a script's background job ignores it
    if not command.startswith("bbstream ") or _SHELL_SYNTAX.search(_QUOTED.sub("", command)):
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and Bash would too
        # With a trap, Bash outlives a signal to the job, and so gives the command's own status.
        os.execlp("bash", "bash", "-c", f"trap : INT TERM; (exit {last_status}); {command}")

    from bbstream.cli import main

    sys.stdin = os.fdopen(0, encoding="utf-8", closefd=False)
    sys.stdout = os.fdopen(1, "w", buffering=1, encoding="utf-8", closefd=False)
    sys.stderr = os.fdopen(2, "w", buffering=1, encoding="utf-8", closefd=False)
    main(shlex.split(command.replace("\\\n", ""), comments=True)[1:], prog_name="bbstream")
