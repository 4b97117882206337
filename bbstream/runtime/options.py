"""The options that the command line adds to a spec."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from bbstream.spec.addresses import Address

if TYPE_CHECKING:
    from bbstream.connectors.kafka import Cluster


@dataclass(frozen=True)
class KafkaOptions:
    brokers: str | None = None
    properties: Path | None = None
    client: Literal["auto", "kafka-python", "confluent"] = "auto"
    schema_registry: str | None = field(default=None, repr=False)  # may hold a password
    shared: "Cluster | None" = None  # the connection that a process's pipelines share

    def connect(self, stopping: Callable[[], bool] = lambda: False) -> "Cluster":
        from bbstream.connectors.kafka import Cluster  # slow to import, and files don't need it

        if self.shared:
            return self.shared.shared(stopping)
        return Cluster(self.brokers, self.properties, self.client, stopping)


@dataclass(frozen=True, kw_only=True)
class Options:
    inputs: Address | None = None
    to: Address | None = None
    rejects: Address | None = None
    format: Literal["json", "table", "csv"] | None = None
    follow: bool = False
    since: int | None = None  # microseconds since the epoch
    until: int | None = None  # the time at which a bounded read of Prometheus stops
    alerts_since: int | None = None
    skips_lost: bool = False
    until_end: bool = False
    duration: int | None = None  # microseconds
    state: Path | None = None
    strict: bool = False
    fail_on_alert: bool = False
    require: str | None = None
    abort_when: str | None = None
    max_rejected: float | None = None
    trust_prior: bool = False
    sort: str | None = None
    top: int | None = None
    max_keys: int | None = None
    metrics: tuple[str, int] | None = None
    http: tuple[str, int] | None = None
    external_url: str | None = None  # where people reach the status page
    heartbeat: str | None = field(default=None, repr=False)  # a secret URL
    is_shared: bool = False  # the process runs many pipelines, as `serve` does
    is_assigned: bool = False  # a consumer group has chosen this copy to run the pipeline
    kafka: KafkaOptions = KafkaOptions()

    @property
    def has_gate(self) -> bool:
        return self.fail_on_alert or self.require is not None or self.abort_when is not None

    @property
    def is_bounded(self) -> bool:
        """Whether a run on live input has an end."""
        return bool(self.until_end or self.duration)

    @property
    def limits_rejects(self) -> bool:
        """Whether too large a share of rejected records may fail the run."""
        return self.has_gate or self.max_rejected is not None
