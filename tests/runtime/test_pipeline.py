"""Pipelines as values in this process, on a scripted clock."""

import os
from contextlib import ExitStack, closing
from dataclasses import replace

import pytest

from bbstream import parse
from bbstream.clock import Clock
from bbstream.connectors.files.store import FolderStore
from bbstream.connectors.protocols import CommitLost
from bbstream.runtime.observers import Observer
from bbstream.runtime.options import Options
from bbstream.runtime.pipeline import Pipeline
from bbstream.runtime.watcher import SpecWatcher
from bbstream.spec.addresses import Address
from tests.broker_fixtures import eventually

MODEL = "prior uniform; report mean"


class Sender(Observer):
    """Stands for anything that can't take a report back, and so waits for its commit."""

    def __init__(self, sent):
        self._held, self._sent = [], sent

    def load(self, engine, entries):
        self._held = []

    def observe(self, batch):
        self._held += batch.frame["n"].to_list()

    def after_commit(self):
        self._sent += self._held
        self._held = []


class World:
    def __init__(self, folder, stack):
        self.folder, self._stack = folder, stack
        self.seconds, self.sent = 1e9, {}
        self.clock = Clock(lambda: int(self.seconds * 1e6), lambda: self.seconds)

    def start(self, name, text, events="1\n0\n", **options):
        (self.folder / name).write_text(events)
        source = Address("file", (str(self.folder / name),))
        options = Options(inputs=source, to=Address("file", (os.devnull,)), follow=True, **options)
        watcher = SpecWatcher(replace(parse(text), name=name), clock=self.clock)
        sender = Sender(self.sent.setdefault(name, []))
        pipeline = Pipeline(watcher, options, self.clock, observers=[sender])
        self._stack.enter_context(closing(pipeline))
        pipeline.start()
        eventually(lambda: pipeline.step(0.01) and pipeline.status.records.accepted == 2)
        return pipeline

    def wait(self, seconds, *pipelines):
        self.seconds += seconds
        return [pipeline.step(0) for pipeline in pipelines]


@pytest.fixture
def world(tmp_path):
    with ExitStack() as stack:
        yield World(tmp_path, stack)


def test_one_process_steps_many_pipelines_by_the_clock_that_it_passes_in(world):
    hourly = world.start("hourly", f"{MODEL}; emit every 1h")
    daily = world.start("daily", f"{MODEL}; emit every 1d", duration=7200 * 10**6)
    assert world.wait(3599, hourly, daily) == [True, True]
    assert world.sent == {"hourly": [], "daily": []}
    world.wait(1, hourly, daily)
    assert world.sent == {"hourly": [2], "daily": []}
    assert world.wait(3600, hourly, daily) == [True, False]
    assert world.sent == {"hourly": [2], "daily": [2]}


def test_an_observer_hears_of_a_commit_only_once_it_holds(world, monkeypatch):
    def fail_once(*_):
        monkeypatch.setattr(FolderStore, "commit", commit)
        raise CommitLost("the broker went away")

    commit = FolderStore.commit
    pipeline = world.start("p", f"{MODEL}; emit every 1m", state=world.folder / "state")
    world.wait(1, pipeline)
    monkeypatch.setattr(FolderStore, "commit", fail_once)
    world.wait(60, pipeline)
    assert world.sent == {"p": []}
    world.wait(1, pipeline)
    assert world.sent == {"p": [2]}


def test_a_report_that_fell_due_while_it_was_down_has_the_events_since(world):
    text, state = f"{MODEL}; emit every 1h", world.folder / "state"
    before = world.start("hourly", text, state=state)
    world.wait(1, before)
    before.close()
    world.seconds += 3600
    world.start("hourly", text, events="1\n0\n1\n1\n", state=state)
    assert world.sent == {"hourly": [4]}


@pytest.mark.parametrize(("commit_takes", "commits"), [(0, range(20, 25)), (2, range(3, 7))])
def test_files_are_saved_less_often_if_saving_is_slow(world, monkeypatch, commit_takes, commits):
    def slowly(*arguments):
        world.seconds += commit_takes
        commit(*arguments)

    commit, files = FolderStore.commit, [world.folder / f"{n}.txt" for n in range(20)]
    monkeypatch.setattr(FolderStore, "commit", slowly)
    for file in files:
        file.write_text("1\n0\n")
    source, sink = Address("file", tuple(map(str, files))), Address("file", (os.devnull,))
    options = Options(inputs=source, to=sink, state=world.folder / "state")
    watcher = SpecWatcher(parse(MODEL), clock=world.clock)
    with closing(Pipeline(watcher, options, world.clock)) as pipeline:
        pipeline.start()
        while pipeline.step(60):
            world.seconds += 1
        assert pipeline.status.commits in commits
