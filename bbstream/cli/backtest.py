"""`bbstream backtest`."""

import logging
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import click

from bbstream.cli import options as shared
from bbstream.cli.allocators import keep_freed_memory
from bbstream.cli.options import FILE, WHEN
from bbstream.cli.plot import check_can_draw
from bbstream.cli.specs import echo_warnings
from bbstream.errors import UsageError
from bbstream.lang import load
from bbstream.runtime.options import Options
from bbstream.spec.model import Spec
from bbstream.spec.variables import bind

logger = logging.getLogger(__name__)

_EXAMPLES = """\b
Examples:
  bbstream backtest specs/slo.bbs specs/fixtures/outage.jsonl
  bbstream backtest slo.bbs --since 30d --plot month.png
  bbstream backtest slo.bbs 'logs/*.gz' --since 2026-11-01 --until 2026-12-01
  bbstream backtest slo.bbs --since 7d --against <(git show main:slo.bbs)
"""


@click.command(
    "backtest", short_help="List the incidents that a spec would have raised.", epilog=_EXAMPLES
)
@shared.spec_and_inputs("report")
@click.option(
    "--since",
    type=WHEN,
    help="The period's start: 30d (ago), a date or a timestamp. Earlier events are history.",
)
@click.option(
    "--until", type=WHEN, help="The period's end. A date means the start of that day, in UTC."
)
@click.option("--against", metavar="OLD", type=FILE, help="Show what changes from this spec.")
@shared.format_option
@click.option("--summary", is_flag=True, help="List only the keys' summaries, not the incidents.")
@click.option(
    "--top",
    metavar="N",
    type=click.IntRange(1, 10_000),
    default=40,
    help="The most rows in each part of the table.  [default: 40]",
)
@click.option("--plot", metavar="FILE", type=FILE, help="Also draw a .png or .svg picture.")
@shared.strict_option
@shared.max_keys_option
@shared.kafka_options
def command(
    spec: Spec,
    until: int | None,
    against: Path | None,
    form: str,
    summary: bool,
    top: int,
    plot: Path | None,
    **rest: Any,
) -> None:
    """Replay history, and list the incidents that the spec would have raised.

    It reads what `run` reads, up to a topic's present end. It touches no state, writes to none of
    the spec's destinations, and pages nobody.
    """
    if old := load(against, optional=("report",)) if against else None:
        echo_warnings(old)
    if summary and old:
        raise UsageError("--against compares incidents, which --summary leaves out. Give only one.")
    if plot:
        check_can_draw(plot)
    from bbstream.backtest import backtest_inputs, rows
    from bbstream.charts.bands import MAX_LINES
    from bbstream.cli.terminal.progress import ProgressBar
    from bbstream.cli.terminal.rows import echo_csv, echo_json

    keep_freed_memory()
    with closing(ProgressBar()) as bar:
        result = backtest_inputs(
            spec,
            Options(**rest),
            until=until,
            old=old and bind(old),
            timelines=max(top if form == "table" else 0, MAX_LINES if plot else 0),
            on_progress=bar.show,
        )
    with suppress(BrokenPipeError):  # the reader has seen enough, as with `| head`
        if form == "table":
            from bbstream.cli.terminal.backtest import print_backtest

            print_backtest(result, top, lists_incidents=not summary)
        elif form == "json":
            echo_json(rows.key_rows(result) if summary else rows.incident_rows(result))
        else:
            echo_csv(rows.key_table(result) if summary else rows.incident_table(result))
    if not (form == "table" or summary or result.incidents):
        why = "" if spec.alerts else " The spec has no `alert`."
        logger.info("No incidents from %s.%s", result.period, why)
    if plot:
        from bbstream.charts.incidents import save_backtest

        save_backtest(result, plot)
        logger.info("Wrote %s.", plot)
