"""Runs the real command in a subprocess, in a folder of its own."""

import json
import os
import signal
import subprocess
import sys
import time

import pytest


def eventually(probe, seconds=60):
    """The first truthy result. The limit only keeps a broken test from hanging."""
    deadline = time.monotonic() + seconds
    while not (result := probe()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)
    return result


class Process(subprocess.Popen):
    def __init__(self, folder, number, arguments, **popen):
        self._out, self._err = folder / f".out{number}", folder / f".err{number}"
        with self._out.open("wb") as out, self._err.open("wb") as err:
            defaults = {"stdin": subprocess.DEVNULL, "stdout": out, "stderr": err}
            command = [sys.executable, "-m", "bbstream", *arguments]
            super().__init__(command, cwd=folder, **defaults | popen)

    @property
    def text(self):
        return self._out.read_text()

    @property
    def log(self):
        return self._err.read_text()

    @property
    def reports(self):
        return whole_lines(self._out)

    def send(self, text):
        self.stdin.write(text.encode())
        self.stdin.flush()

    def finished(self, status=0):
        assert self.wait(timeout=120) == status, self.log
        assert "Traceback" not in self.log
        return self

    def stop(self, number=signal.SIGTERM, status=0):
        self.send_signal(number)
        return self.finished(status)


def whole_lines(path):
    text = path.read_text() if path.exists() else ""
    return [json.loads(line) for line in text.split("\n")[:-1]]


class Workspace:
    eventually = staticmethod(eventually)

    def __init__(self, folder):
        self.folder = folder
        self.processes = []

    def write(self, name, text, mode="w"):
        (self.folder / name).parent.mkdir(exist_ok=True)
        with (self.folder / name).open(mode) as file:
            file.write(text)

    def lines(self, name):
        return whole_lines(self.folder / name)

    def start(self, *arguments, env=(), **popen):
        environment = os.environ | dict(env)
        process = Process(self.folder, len(self.processes), arguments, env=environment, **popen)
        self.processes.append(process)
        return process

    def run(self, *arguments, status=0, **popen):
        return self.start(*arguments, **popen).finished(status)


@pytest.fixture
def here(tmp_path):
    workspace = Workspace(tmp_path)
    yield workspace
    for process in workspace.processes:
        with process:
            process.kill()
