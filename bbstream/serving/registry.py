"""What HTTP needs from a process, whether it has one pipeline or a folder of them."""

import os
import socket
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from bbstream.errors import BbstreamError
from bbstream.runtime.pipeline import Pipeline
from bbstream.serving.report_cache import ReportCache

REPLICA = f"{socket.gethostname()}/{os.getpid()}"


class Running(NamedTuple):
    pipeline: Pipeline
    cache: ReportCache


@dataclass(frozen=True)
class PipelineInfo:
    """One spec, as this replica knows it."""

    name: str
    revision: str | None = None
    status: str = "waiting"  # applies only while `running` is None
    error: str | None = None  # why the pipeline, or its file's last edit, is not running
    owner: str | None = None
    owner_url: str | None = None  # the owner's URL: None if we own it, "" if it has no --http
    running: Running | None = None
    pages_owed: int | None = None  # unsent notifications. A failed pipeline still sends them


class PipelineRegistry(Protocol):
    """The pipelines of a process. Any thread may ask, and the answers never block."""

    @property
    def is_ready(self) -> bool: ...

    @property
    def error(self) -> str | None:
        """What is wrong with the whole process, such as a login that Kafka refuses."""

    def pipelines(self) -> list[PipelineInfo]: ...


@dataclass
class OnePipeline:
    """The registry of `bbstream run`."""

    running: Running
    error: None = None  # always None, since an error of the whole process ends a run

    @property
    def is_ready(self) -> bool:
        return self.running.pipeline.status.is_working

    def pipelines(self) -> list[PipelineInfo]:
        spec = self.running.pipeline.spec
        return [PipelineInfo(spec.name, spec.revision, owner=REPLICA, running=self.running)]


def failure_text(error: Exception) -> str:
    if isinstance(error, BbstreamError):
        return str(error)
    return f"An internal error: {type(error).__name__}: {error}"
