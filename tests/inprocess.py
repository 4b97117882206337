"""Runs a pipeline as the command does, but in this process, which is many times quicker."""

import json
import logging
from typing import NamedTuple

from bbstream import BbstreamError, parse
from bbstream.clock import SYSTEM_CLOCK
from bbstream.runtime.io.endpoints import address_of
from bbstream.runtime.options import Options
from bbstream.runtime.pipeline import Pipeline
from bbstream.runtime.watcher import SpecWatcher


class Outcome(NamedTuple):
    status: int
    log: str  # with any error at its end
    reports: list

    @property
    def counts(self):
        """Each key's last successes and trials."""
        return {
            ",".join(map(str, r["key"].values())): (r["successes"], r["n"]) for r in self.reports
        }


class Runner:
    def __init__(self, folder, caplog):
        self.folder, self._caplog = folder, caplog
        caplog.set_level(logging.INFO, "bbstream")

    def write(self, name, content, mode="w"):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open(mode + "b") as file:
            file.write(content.encode() if isinstance(content, str) else content)
        return path

    def pipeline(self, spec, *inputs, clock=SYSTEM_CLOCK, saved=False, observers=(), **options):
        spec = spec if "prior" in spec else f"prior uniform; report mean\n{spec}"
        options = Options(
            inputs=address_of([str(self.folder / name) for name in inputs]),
            to=address_of([str(self.folder / ".reports")]),
            state=self.folder / ".state" if saved else None,
            **options,
        )
        return Pipeline(SpecWatcher(parse(spec)), options, clock, observers=observers)

    def reports(self):
        path = self.folder / ".reports"
        return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []

    def run(self, spec, *inputs, **options):
        self._caplog.clear()
        try:
            self.pipeline(spec, *inputs, **options).run()
        except BbstreamError as error:
            return Outcome(error.exit_status, f"{self._caplog.text}{error}", self.reports())
        return Outcome(0, self._caplog.text, self.reports())

    def on(self, text, spec, name="in.csv", **options):
        self.write(name, text)
        return self.run(spec, name, **options)
