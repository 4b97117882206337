"""Keeps a worker running for each pipeline that is this replica's, as files and replicas change.

`group.py` has the rules for which replica runs what, and on which spec.
"""

import logging
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import replace
from functools import partial
from pathlib import Path

from bbstream.clock import SYSTEM_CLOCK
from bbstream.connectors.kafka.cluster import Cluster
from bbstream.connectors.kafka.membership import Member
from bbstream.connectors.protocols import Stopped
from bbstream.errors import BbstreamError
from bbstream.runtime.options import Options
from bbstream.serving.folder import SpecFile, SpecFolder
from bbstream.serving.group import KEEPS_PIPELINE_SECONDS, Announcement, GroupView
from bbstream.serving.homes import Homes, home_of, served_edit
from bbstream.serving.lookouts import Lookouts
from bbstream.serving.peers import Peers
from bbstream.serving.registry import PipelineInfo, failure_text
from bbstream.serving.saved_specs import SavedSpecs
from bbstream.serving.worker import Worker
from bbstream.spec.model import Spec
from bbstream.spec.statements import EditKind

logger = logging.getLogger(__name__)

_SCAN_SECONDS, _STOP_CHECKS_PER_SCAN = 0.5, 10
_RETRY_SECONDS = 5
_REFUSED = "The last edit is refused, and the spec before it runs on."
_DIFFERS = "The replicas' files differ, so the spec runs on as it was."
_NO_FILE = "This replica has no file for it, so the saved spec runs."


class Supervisor:
    """Starts, edits and stops the workers, and lists them for HTTP as a `PipelineRegistry`."""

    def __init__(self, paths: Sequence[Path], options: Options) -> None:
        self._folder = SpecFolder(paths, SYSTEM_CLOCK)
        self._options = options
        self._files: dict[str, SpecFile] = {}  # the files that have a pipeline, by pipeline name
        self._owners: dict[str, Member | None] = {}
        self._workers: dict[str, Worker] = {}
        self._searches: dict[str, Future[Spec | None]] = {}  # lookups of saved specs, by name
        # `Announcement` explains `outputs`, `deleted` and `retired`, which these three fields fill.
        self._outputs: dict[str, tuple[float, str]] = {}
        self._deleted: dict[str, float] = {}
        self._retired: dict[str, float] = {}
        self._retiring: set[str] = set()
        self._successors: dict[str, Spec] = {}  # edits that apply once their worker has stopped
        self._view: GroupView | None = None  # None while this replica is out of the group
        self._failure: str | None = None  # why this replica can't connect, or can't join the group
        self._infos: list[PipelineInfo] = []
        self._changed = threading.Event()
        self._has_started = self._can_use_files = False

    @property
    def is_ready(self) -> bool:
        """False while a spec can't run here, so that a rolling deploy of bad spec files halts."""
        workers = list(self._workers.values())
        statuses = [running.pipeline.status for each in workers if (running := each.running)]
        # A Prometheus with failing scrapes is still `is_caught_up`, so it doesn't halt a deploy.
        inputs = [status.progress for status in statuses]
        is_cut_off = inputs and not any(each.reachable or each.is_caught_up for each in inputs)
        has_failure = any(each.error and not (each.running or each.is_fenced) for each in workers)
        is_stuck = is_cut_off or has_failure or self.error
        return self._has_started and self._can_use_files and not is_stuck

    @property
    def error(self) -> str | None:
        return self._failure or self._folder.error

    def pipelines(self) -> list[PipelineInfo]:
        return [self._with_worker(info) for info in self._infos]

    def run(self, group: str | None, url: str, stopping: Callable[[], bool]) -> None:
        """Serve until `stopping`, through any failure: a process that has exited can't page."""
        cluster = self._options.kafka.connect(stopping).shared(stopping)
        kafka = replace(self._options.kafka, shared=cluster)
        site = self._options.external_url or url or None
        self._options = replace(self._options, kafka=kafka, external_url=site)
        self._homes = Homes(replace(self._options, is_shared=True, is_assigned=group is not None))
        self._lookouts = Lookouts(site)
        self._saved_specs = SavedSpecs(cluster, self._homes)
        self._peers = Peers(cluster, group, url, self._changed.set)
        try:
            while not stopping():
                self._changed.clear()
                try:
                    self._step(cluster)
                except Stopped:
                    raise
                except Exception as error:
                    self._leave(error)
                    retry_at = time.monotonic() + _RETRY_SECONDS
                    while time.monotonic() < retry_at and not stopping():
                        time.sleep(0.05)
                self._wait(stopping)
        finally:
            self._has_started = False
            for worker in self._workers.values():
                worker.stop()
            for worker in self._workers.values():
                worker.is_done.wait()
            self._peers.close()
            for worker in self._workers.values():
                worker.join()
            self._lookouts.close()

    def _step(self, cluster: Cluster) -> None:
        self._scan()
        self._forget_stopped_workers()
        # Start idle specs' pagers before connecting, so that they can page if Kafka is down.
        self._lookouts.keep(dict(self._idle_specs()))
        if not self._options.state:  # with --state, a worker connects only if its spec uses Kafka
            cluster.connect()
        self._view = self._peers.exchange(self._announcement())
        self._reconcile(self._view)
        if self._peers.is_fresh:
            if self._failure:
                logger.info("This replica can run pipelines again.")
            self._has_started, self._failure = True, None

    def _leave(self, error: Exception) -> None:
        """Leave the group, so that other replicas take over. Until one does, our workers run on."""
        if (text := failure_text(error)) != self._failure:
            is_bug = not isinstance(error, BbstreamError)
            logger.error("%s Trying again.", text, exc_info=error if is_bug else None)
        self._failure, self._view = text, None
        self._peers.close()
        self._owners = dict.fromkeys(self._files.keys() | self._workers.keys())
        self._publish()

    def _idle_specs(self) -> Iterator[tuple[Path, tuple[Spec, str | None]]]:
        """Yield each spec that has no worker on any replica, and what is wrong with its file."""
        for path, file in self._folder.files.items():
            spec, name = file.spec or file.parsed, file.name
            if spec is None or file.is_skipped:
                continue
            if self._files.get(name, file) is not file:
                yield path, (spec, file.error or _name_is_taken(file))
            elif not (name in self._workers or (self._view and self._view.runs_elsewhere(name))):
                yield path, (spec, file.error)

    def _wait(self, stopping: Callable[[], bool]) -> None:
        """Wait for the next scan, checking `stopping` often so that a failover isn't delayed."""
        for _ in range(_STOP_CHECKS_PER_SCAN):
            if stopping() or self._changed.wait(_SCAN_SECONDS / _STOP_CHECKS_PER_SCAN):
                return

    def _scan(self) -> None:
        self._folder.scan(self._homes, self._saved_specs)
        files = self._folder.named
        self._deleted = _noting(self._deleted, self._files.keys() - files.keys())
        self._files = files

    def _specs(self) -> list[Spec]:
        """The specs of the files and of the workers. Any thread may ask."""
        in_files = [file.spec for file in self._files.values() if file.spec]
        return [*in_files, *map(_in_force, self._workers.values())]

    def _forget_stopped_workers(self) -> None:
        self._workers = {name: each for name, each in self._workers.items() if each.is_alive}
        self._retired = _noting(self._retired, self._retiring - self._workers.keys())
        self._retiring &= self._workers.keys()

    def _announcement(self) -> Announcement:
        return Announcement(
            modified_at=max((file.modified_at for file in self._files.values()), default=0),
            files={
                name: file.spec.revision if file.spec and not file.error else None
                for name, file in self._files.items()
            },
            running={name: _in_force(each).revision for name, each in self._workers.items()},
            outputs=dict(self._outputs),
            deleted=self._deleted,
            retired=self._retired,
        )

    def _reconcile(self, view: GroupView) -> None:
        names = view.names() | self._workers.keys() | self._searches.keys()
        self._outputs = {name: each for name, each in self._outputs.items() if name in names}
        self._owners = {name: self._peers.owner(name, view) for name in names}
        for name in sorted(names):
            if self._owners[name]:  # None until the group has assigned the pipeline
                self._tend(name, view)
        self._publish()

    def _publish(self) -> None:
        infos = list(self._describe())
        self._infos = sorted(infos, key=lambda info: (info.name, info.status == "broken"))
        self._can_use_files = not any(map(self._is_unusable, self._folder.files.values()))

    def _tend(self, name: str, view: GroupView) -> None:
        """Start, edit, stop or retire (stop and end the alerts of) one pipeline, as needed."""
        worker = self._workers.get(name)
        is_wanted = worker or view.has_file(name) or view.is_unretired(name)
        if not (self._is_mine(name) and is_wanted):
            self._successors.pop(name, None)
            if search := self._searches.pop(name, None):
                search.cancel()
            if worker and not worker.is_stopping:
                worker.stop()
        elif worker and worker.is_stopping:
            if view.has_file(name):
                # Stop it again, so that the next worker needn't wait for a dead alert receiver.
                worker.stop()
        elif not self._peers.is_fresh:
            return
        elif worker is None:
            self._start(name, view)
        elif view.has_file(name):
            self._take_up_edit(name, worker, view)
        # No replica has the file. Unless one saw it deleted, the file may be on a replica that
        # crashed, so keep running while alerts may be firing.
        elif view.deleted_at(name) or not _may_fire(worker):
            logger.info("%s is no longer in the folder, so it stops and its alerts end.", name)
            self._retiring.add(name)
            worker.stop(ends_alerts=True)

    def _start(self, name: str, view: GroupView) -> None:
        file = self._files.get(name)
        spec, edited_at = (file.spec, file.modified_at) if file else (None, 0)
        is_usable = file is not None and file.error is None
        is_agreed = spec and is_usable and view.agrees(name, spec.revision, edited_at)
        if not (is_agreed or (spec and spec is self._successors.pop(name, None))):
            if name not in self._searches:
                if not (output := view.output(name) or (spec and home_of(spec))):
                    return
                self._searches[name] = self._saved_specs.of_pipeline(name, output)
                self._searches[name].add_done_callback(lambda _: self._changed.set())
            if not self._searches[name].done():
                return
            saved = self._searches[name].result()
            if saved and (
                not is_usable or view.keeps(name, saved.revision, edited_at, may_fire=True)
            ):
                spec = replace(saved, folder=spec.folder) if spec else saved
        if spec:
            self._searches.pop(name, None)
            self._outputs[name] = time.time(), home_of(spec)
            pager = self._lookouts.take(file.path) if file else None
            worker = Worker(spec, self._homes, partial(self._may_start, name), self._specs, pager)
            self._workers = self._workers | {name: worker}  # a copy, as other threads read it
        elif not view.has_file(name):
            self._retiring.add(name)  # no file and no saved spec, so just mark the pipeline retired

    def _take_up_edit(self, name: str, worker: Worker, view: GroupView) -> None:
        file, running, old = self._files.get(name), worker.running, _in_force(worker)
        if not (file and file.spec) or file.error or file.spec is worker.spec:
            return
        spec = file.spec
        edit = served_edit(old, spec)
        is_held = view.keeps(name, old.revision, file.modified_at, may_fire=_may_fire(worker))
        if is_held and edit.kind is not EditKind.NONE:
            return
        if edit.kind is EditKind.RECOUNT and running:
            worker.refuse(spec, str(edit))
        elif edit.kind is EditKind.NEW_PIPELINE or (edit.kind is EditKind.RESTART and running):
            self._successors[name] = spec
            worker.stop(ends_alerts=edit.kind is EditKind.NEW_PIPELINE)
        else:
            worker.edit(spec)

    def _is_unusable(self, file: SpecFile) -> bool:
        # With --group, a skipped file counts as unusable while we search for its saved spec.
        if file.is_skipped:
            return file.search is not None and self._homes.options.is_assigned
        return bool(file.error or (file.spec and self._files.get(file.name) is not file))

    def _describe(self) -> Iterator[PipelineInfo]:
        for name, owner in self._owners.items():
            file, worker = self._files.get(name), self._workers.get(name)
            if file and file.spec:
                is_held = worker and file.spec.revision != worker.spec.revision
                error = f"{_REFUSED} {file.error}" if file.error else _DIFFERS if is_held else None
                info = PipelineInfo(name, file.spec.revision, error=error)
            else:
                is_wanted = worker or (self._view and self._view.has_file(name))
                info = PipelineInfo(name, error=_NO_FILE if is_wanted else None)
            if self._failure and not worker:
                info = replace(info, status="unreachable", error=self._failure)
            url = owner.url if owner and owner != self._peers.me else None
            yield replace(info, owner=owner and owner.name, owner_url=url)
        for file in self._folder.files.values():
            if file.spec is None:
                status = "skipped" if file.is_skipped else "broken" if file.error else "loading"
                revision = file.parsed.revision if file.parsed else None
                yield PipelineInfo(file.name, revision, status, file.error)
            elif self._files.get(file.name) is not file:
                yield PipelineInfo(file.name, file.spec.revision, "broken", _name_is_taken(file))

    def _with_worker(self, info: PipelineInfo) -> PipelineInfo:
        worker = self._workers.get(info.name)
        if worker is None or info.status != "waiting" or info.owner_url is not None:
            return info
        running = worker.running
        refusal = worker.refusal if _in_force(worker).revision != worker.spec.revision else None
        if worker.error:
            return replace(info, status="failed", error=worker.error, pages_owed=worker.pages_owed)
        return replace(info, status="starting", error=info.error or refusal, running=running)

    def _is_mine(self, name: str) -> bool:
        return self._owners.get(name) == self._peers.me

    def _may_start(self, name: str) -> bool:
        """Whether a fresh assignment gives us the pipeline. Starting it evicts any other copy."""
        peers, view = self._peers, self._view
        return peers.is_fresh and view is not None and peers.owner(name, view) == peers.me


def _name_is_taken(file: SpecFile) -> str:
    return f"{file.path}: another file has the name {file.name}. Give it its own."


def _noting(times: dict[str, float], names: Iterable[str]) -> dict[str, float]:
    """Return the times with `names` set to now, and without those that no longer matter."""
    now = time.time()
    recent = {name: at for name, at in times.items() if now - at < KEEPS_PIPELINE_SECONDS}
    return recent | dict.fromkeys(names, now)


def _in_force(worker: Worker) -> Spec:
    running = worker.running
    return running.pipeline.spec if running else worker.spec


def _may_fire(worker: Worker) -> bool:
    """Whether the pipeline has an alert firing, or has not yet run long enough to know."""
    if not (running := worker.running):
        return worker.error is None
    status, alerts = running.pipeline.status, running.pipeline.spec.alerts
    return bool(status.pages_open) or any(status.firing.get(alert.name, True) for alert in alerts)
