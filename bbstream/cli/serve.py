"""`bbstream serve`."""

import gc
import os
import re
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from bbstream.cli import options as shared
from bbstream.cli.options import FOLDER
from bbstream.cli.specs import paths_argument
from bbstream.runtime.options import Options
from bbstream.runtime.signals import handling_signals

if TYPE_CHECKING:
    from bbstream.serving.registry import PipelineRegistry

_EXAMPLES = """\b
Examples:
  bbstream serve specs/ --state saved --http :9464
  bbstream serve /etc/bbstream --group production --http 0.0.0.0:9464
"""


@click.command(
    "serve", short_help="Run a folder of specs, with failover and a status page.", epilog=_EXAMPLES
)
@paths_argument
@shared.http_options
@click.option(
    "--state",
    metavar="DIR",
    type=FOLDER,
    help="Also run the specs on Prometheus and on files, and keep their state here.",
)
@click.option("--group", metavar="NAME", help="Replicas with one name share the pipelines out.")
@shared.since_option
@shared.alerts_since_option
@shared.data_loss_option
@shared.max_keys_option
@shared.heartbeat_option
@shared.kafka_options
def command(
    paths: Sequence[Path], group: str | None, http_keys: int, http_open: bool, **rest: Any
) -> None:
    """Run every spec under PATHS. Files may be added, edited and removed meanwhile.

    A spec from Kafka to Kafka keeps its state on Kafka. Any other needs --state.
    """
    if not paths:
        raise click.UsageError("Give a folder of specs, or their files.")
    if group is not None and not re.fullmatch(r"[A-Za-z0-9._-]{1,200}", group):
        raise click.UsageError("--group takes letters, digits, '.', '_' and '-'.")
    options = Options(**rest)
    if group is not None and options.state:
        raise click.UsageError(
            "--group is for specs from Kafka to Kafka, since another replica can't take over "
            "state in a folder. Serve the other specs from a process of their own, with --state."
        )
    # SIGHUP is ignored, because the files are watched.
    with handling_signals(on_hangup=lambda: None) as stop, ExitStack() as held:
        # Batches are small here, so waking more of Polars' threads costs more than they save.
        os.environ.setdefault("POLARS_MAX_THREADS", "1")
        from bbstream.connectors.protocols import Stopped
        from bbstream.runtime.state_folders import lock_for_serving
        from bbstream.serving.http.server import serve_http
        from bbstream.serving.supervisor import Supervisor

        gc.freeze()
        supervisor = Supervisor(paths, options)
        if options.state:
            held.enter_context(lock_for_serving(options.state))
        held.enter_context(shared.heartbeat(options, lambda: _is_healthy(supervisor)))
        url = ""
        if options.http:
            url = serve_http(
                supervisor,
                options.http,
                http_keys,
                is_open=http_open,
                external_url=options.external_url,
            )
        with suppress(Stopped):
            supervisor.run(group, url, stop)


def _is_healthy(registry: "PipelineRegistry") -> bool:
    """Whether there are specs, and each that is this replica's is running and could page."""
    served = [each for each in registry.pipelines() if each.status != "skipped"]
    own = (each for each in served if each.owner_url is None)
    statuses = (each.running and each.running.pipeline.status for each in own)
    is_well = all(status and status.is_healthy for status in statuses)
    return bool(served) and registry.is_ready and is_well
