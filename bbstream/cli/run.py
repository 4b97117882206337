"""`bbstream run`."""

import gc
import logging
import os
import sys
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from bbstream.cli import options as shared
from bbstream.cli.specs import inline_option, spec_and_rest
from bbstream.errors import BbstreamError, UsageError
from bbstream.runtime.io.endpoints import REPORTS, STANDARD, Endpoints, address_of, resolve
from bbstream.runtime.options import Options
from bbstream.runtime.signals import handling_signals
from bbstream.runtime.watcher import SpecWatcher

if TYPE_CHECKING:
    from bbstream.runtime.pipeline import Pipeline

logger = logging.getLogger(__name__)

_EXAMPLES = """\b
Examples:
  bbstream run specs/two-coins.bbs specs/coin-flips.txt
  bbstream run ranking.bbs 'logs/*.csv.gz' --sort interval.low --top 10
  bbstream run requests.bbs access.log --follow --state saved --to reports.jsonl
  bbstream run slo.bbs kafka:requests --to kafka:requests.posteriors
  bbstream run canary.bbs --since now --for 10m --require 'no_worse > 0.95'
"""


@click.command("run", short_help="Read events and report posteriors.", epilog=_EXAMPLES)
@click.argument("arguments", nargs=-1, metavar="SPEC [INPUT]...")
@inline_option
@shared.to_option
@click.option("--rejects", metavar="DEST", help="Keep each bad event, with its place and reason.")
@click.option(
    "--format",
    type=click.Choice(["json", "table", "csv"], case_sensitive=False),
    help="[default: table on a terminal, csv for a .csv file, else json]",
)
@click.option("--sort", metavar="FIELD", help="Rank keys, highest first. FIELD:asc reverses it.")
@click.option("--top", metavar="N", type=click.IntRange(min=1), help="Only the first N keys.")
@click.option("--follow", is_flag=True, help="Keep reading files as they grow or rotate.")
@shared.since_option
@shared.alerts_since_option
@shared.data_loss_option
@shared.until_end_option
@shared.for_option
@shared.state_option
@click.option("--strict", is_flag=True, help="Fail at the first bad event.")
@click.option("--fail-on-alert", is_flag=True, help="Exit 3 if any alert fired.")
@click.option("--require", metavar="CONDITION", help="Exit 3 unless it holds for every key.")
@click.option("--abort-when", metavar="CONDITION", help="Exit 4 as soon as it holds for a key.")
@shared.max_rejected_option
@shared.trust_prior_option
@shared.max_keys_option
@shared.http_options
@shared.metrics_option
@shared.heartbeat_option
@shared.kafka_options
@click.option(
    "--engine",
    type=click.Choice(["local", "spark"], case_sensitive=False),
    default="local",
    help="Count on this machine, or on Spark.  [default: local]",
)
@click.option("--master", metavar="URL", help="Spark's master.  [default: local[*]]")
def command(
    arguments: tuple[str, ...],
    inline: str | None,
    to: str | None,
    rejects: str | None,
    engine: str,
    master: str | None,
    http_keys: int,
    http_open: bool,
    **rest: Any,
) -> None:
    """Read 0/1 events and report the posterior of their rate.

    INPUT and DEST are a path, - or kafka:TOPIC, and override the spec's. An INPUT may also be a
    folder or a glob. With no input anywhere, events come from standard input.
    """
    spec, inputs = spec_and_rest(inline, arguments)
    watcher = SpecWatcher(spec, Path(arguments[0]) if inline is None else None)
    options = Options(
        inputs=address_of(inputs),
        to=address_of([to] if to else []),
        rejects=address_of([rejects] if rejects else []),
        **rest,
    )
    if options.state:
        from bbstream.runtime.state_folders import pipeline_folder  # slow: loads the connectors

        options = replace(options, state=pipeline_folder(options.state, spec.name))
    if master is not None and engine != "spark":
        raise UsageError("--master is for Spark. Add --engine spark.")
    if options.heartbeat is not None and engine == "spark":
        raise UsageError("--heartbeat is not for --engine spark.")
    # Spark keeps its state in --state even from Kafka to Kafka, so hide the option from `resolve`.
    endpoints = resolve(spec, replace(options, state=None) if engine == "spark" else options)
    if watcher.path and endpoints.writes_to(watcher.path):
        raise UsageError(f"{watcher.path} is the spec. Write somewhere else.")
    if options.format is None and endpoints.outputs[REPORTS] == STANDARD and sys.stdout.isatty():
        options = replace(options, format="table")
    if endpoints.source == STANDARD and os.isatty(0):
        logger.info("No input was named, so type events here, one a line. Ctrl-D ends them.")
    try:
        if engine == "spark":
            _run_on_spark(watcher, options, endpoints, master)
        else:
            _run(watcher, options, http_keys, http_open)
    except BrokenPipeError:
        # Our output's reader has quit, as `head` does. That is an error only if there is a gate.
        if options.has_gate or watcher.spec.requirements:
            raise BbstreamError("The output was closed before the gate could decide.") from None


def _run(watcher: SpecWatcher, options: Options, http_keys: int, http_open: bool) -> None:
    with handling_signals(watcher.force if watcher.path else None) as stop:
        # These are slow to import, and --help or a broken spec shouldn't wait for them.
        from bbstream.cli.terminal import Terminal
        from bbstream.runtime.pipeline import Pipeline

        gc.freeze()
        with closing(Terminal(lambda: watcher.spec)) as terminal:
            make = partial(Pipeline, watcher, options, stopping=stop, screen=terminal)
            is_served = options.http or options.metrics
            pipeline = _served(make, options, http_keys, http_open) if is_served else make()
            with shared.heartbeat(options, lambda: pipeline.status.is_healthy):
                pipeline.run()


def _served(
    make: Callable[..., "Pipeline"], options: Options, keys: int, is_open: bool
) -> "Pipeline":
    from bbstream.serving.http.server import serve_http, serve_metrics
    from bbstream.serving.registry import OnePipeline, Running
    from bbstream.serving.report_cache import ReportCache

    cache = ReportCache()
    site = OnePipeline(Running(make(observers=[cache] if options.http else []), cache))
    if options.metrics:
        serve_metrics(site, options.metrics)
    if options.http:
        url = serve_http(
            site, options.http, keys, is_open=is_open, external_url=options.external_url
        )
        site.running.pipeline.link_to(options.external_url or url)
    return site.running.pipeline


def _run_on_spark(
    watcher: SpecWatcher, options: Options, endpoints: Endpoints, master: str | None
) -> None:
    if not (find_spec("pyspark") and find_spec("pyarrow")):
        raise UsageError("--engine spark needs an extra: pip install 'bbstream[spark]'")
    from bbstream.cli.terminal import Terminal
    from bbstream.integrations.spark.command import Command

    with closing(Terminal(lambda: watcher.spec)) as terminal:
        Command(watcher.spec, options, endpoints, terminal).run(master)
