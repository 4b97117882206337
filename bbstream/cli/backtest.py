"""`bbstream backtest`."""

import gc
import logging
import sys
from contextlib import closing, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from bbstream.cli import options as shared
from bbstream.cli.options import instant
from bbstream.cli.plot import check_picture_path
from bbstream.cli.specs import echo_warnings, inline_option, spec_and_rest
from bbstream.errors import UsageError
from bbstream.lang import load
from bbstream.runtime.io.endpoints import address_of
from bbstream.runtime.options import Options
from bbstream.spec.variables import bind

if TYPE_CHECKING:
    from bbstream.backtest import Backtest

logger = logging.getLogger(__name__)

_FILE = click.Path(dir_okay=False, path_type=Path)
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
@click.argument("arguments", nargs=-1, metavar="SPEC [INPUT]...")
@inline_option
@click.option(
    "--since",
    metavar="WHEN",
    callback=shared.typed(instant),
    help="The period's start: 30d (ago), a date or a timestamp. Earlier events are history.",
)
@click.option(
    "--until",
    metavar="WHEN",
    callback=shared.typed(instant),
    help="The period's end. A date means the start of that day, in UTC.",
)
@click.option("--against", metavar="OLD", type=_FILE, help="Show what changes from this spec.")
@shared.format_option
@click.option("--summary", is_flag=True, help="List only the keys' summaries, not the incidents.")
@click.option(
    "--top",
    metavar="N",
    type=click.IntRange(1, 10_000),
    default=40,
    help="The most rows in each part of the table.  [default: 40]",
)
@click.option("--plot", metavar="FILE", type=_FILE, help="Also draw a .png or .svg picture.")
@click.option("--strict", is_flag=True, help="Fail at the first bad event.")
@shared.max_keys_option
@shared.kafka_options
def command(
    arguments: tuple[str, ...],
    inline: str | None,
    until: int | None,
    against: Path | None,
    form: str | None,
    summary: bool,
    top: int,
    plot: Path | None,
    **rest: Any,
) -> None:
    """Replay history, and list the incidents that the spec would have raised.

    It reads what `run` reads, up to a topic's present end. It touches no state, writes to none of
    the spec's destinations, and pages nobody.
    """
    spec, inputs = spec_and_rest(inline, arguments, optional=("report",))
    if old := load(against, optional=("report",)) if against else None:
        echo_warnings(old)
    if summary and old:
        raise UsageError("--against compares incidents, which --summary leaves out. Give only one.")
    if plot:
        check_picture_path(plot)
    form = form or ("table" if sys.stdout.isatty() else "json")
    # Imports and batches make many objects, which the collector would keep scanning in vain.
    gc.set_threshold(250_000)
    # These are slow to import, and neither --help nor a spec's errors should wait for them.
    from bbstream.backtest import backtest_inputs
    from bbstream.charts import check_installed
    from bbstream.charts.data import MAX_LINES
    from bbstream.cli.terminal.progress import ProgressBar

    if plot:
        check_installed()
    with closing(ProgressBar("Reading")) as bar:
        result = backtest_inputs(
            bind(spec),
            Options(inputs=address_of(inputs), **rest),
            until=until,
            old=old and bind(old),
            timelines=max(top if form == "table" else 0, MAX_LINES if plot else 0),
            on_progress=lambda task, share: bar.show(share, task),
        )
    with suppress(BrokenPipeError):  # the reader has seen enough, as with `| head`
        _print(result, form, summary, top)
    if plot:
        from bbstream.charts.incidents import save_backtest

        save_backtest(result, plot)
        logger.info("Wrote %s.", plot)


def _print(result: "Backtest", form: str, is_summary: bool, top: int) -> None:
    import orjson
    import polars as pl

    from bbstream.backtest import rows
    from bbstream.runtime.io.spreadsheet import as_text

    if form == "table":
        from bbstream.cli.terminal.backtest import print_backtest

        print_backtest(result, top, lists_incidents=not is_summary)
        return
    if form == "json":
        found = rows.key_rows(result) if is_summary else rows.incident_rows(result)
        data = b"".join(orjson.dumps(row) + b"\n" for row in found)
    else:
        table = rows.key_table(result) if is_summary else rows.incident_table(result)
        users_text = table.select(pl.col("^(key\\..*|alert)$"))
        data = table.with_columns(map(as_text, users_text)).write_csv().encode()
    click.echo(data, nl=False)
    if not (is_summary or result.incidents):
        why = "" if result.spec.alerts else " The spec has no `alert`."
        logger.info("No incidents from %s.%s", result.period, why)
