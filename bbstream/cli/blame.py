"""`bbstream blame`."""

import gc
import logging
import sys
from contextlib import closing, suppress
from typing import TYPE_CHECKING, Any

import click

from bbstream.cli import options as shared
from bbstream.cli.specs import inline_option, spec_and_rest
from bbstream.clock import POLARS_TIMESTAMP
from bbstream.errors import UsageError
from bbstream.lang import parse_duration
from bbstream.runtime.io.endpoints import address_of
from bbstream.runtime.options import Options
from bbstream.spec.variables import bind

if TYPE_CHECKING:
    from bbstream.causes.inquiry import Answer

logger = logging.getLogger(__name__)

_EXAMPLES = """\b
Examples:
  bbstream blame slo.bbs requests.jsonl
  bbstream blame slo.bbs requests.jsonl --at 2026-01-31T09:20:00Z --for 10m --by region,version
  bbstream blame slo.bbs kafka:requests --since 3h --at 15m --format json
"""


def _names(text: str) -> tuple[str, ...]:
    names = tuple(name.strip().strip("`") for name in text.split(","))
    if not all(names):
        raise UsageError("write the fields with commas between them, such as region,version")
    return names


@click.command("blame", short_help="Find the slice of traffic behind a fall.", epilog=_EXAMPLES)
@click.argument("arguments", nargs=-1, metavar="SPEC [INPUT]...")
@inline_option
@click.option(
    "--at",
    metavar="WHEN",
    callback=shared.typed(shared.instant),
    help="When the trouble began: 15m (ago) or a timestamp.  [default: it is found]",
)
@click.option(
    "--for",
    "length",
    metavar="D",
    callback=shared.typed(parse_duration),
    help="Look at only this long from then on.",
)
@click.option(
    "--by",
    metavar="FIELD,...",
    callback=shared.typed(_names),
    help="The fields to look at.  [default: the spec's `blame`, or else all with few values]",
)
@click.option(
    "--since",
    metavar="WHEN",
    callback=shared.typed(shared.instant),
    help="Leave out earlier events.  [default: none; for Prometheus, a day before --at or now]",
)
@shared.format_option
@click.option(
    "--top",
    metavar="N",
    type=click.IntRange(min=1),
    default=20,
    help="The most keys to tell of in words.  [default: 20]",
)
@click.option("--strict", is_flag=True, help="Fail at the first bad event.")
@shared.kafka_options
def command(
    arguments: tuple[str, ...],
    inline: str | None,
    at: int | None,
    length: int | None,
    by: tuple[str, ...] | None,
    since: int | None,
    form: str | None,
    top: int,
    **rest: Any,
) -> None:
    """Name the slices of traffic whose rate fell, such as one version in one region.

    For each key of the spec, it compares the events from the onset on with those before it. It
    names no slice if nothing changed, or if everything changed alike, and says which. It reads what
    `run` reads, touches no state, and pages nobody.
    """
    spec, inputs = spec_and_rest(inline, arguments, optional=("prior", "report"))
    form = form or ("table" if sys.stdout.isatty() else "json")
    # Imports and batches make many objects, which the collector would keep scanning in vain.
    gc.set_threshold(250_000)
    # These are slow to import, and neither --help nor a spec's errors should wait for them.
    from bbstream.causes.inquiry import Question
    from bbstream.cli.terminal.progress import ProgressBar
    from bbstream.runtime.blame_inputs import blame_inputs

    with closing(ProgressBar("Reading")) as bar:
        answer = blame_inputs(
            bind(spec),
            Question(since=since, at=at, length=length, by=by or ()),
            Options(inputs=address_of(inputs), **rest),
            lambda task, share: bar.show(share, task),
        )
    for note in answer.notes:
        logger.info("%s", note)
    with suppress(BrokenPipeError):  # the reader has seen enough, as with `| head`
        _print(answer, form, top)


def _print(answer: "Answer", form: str, top: int) -> None:
    import orjson
    import polars as pl

    from bbstream.causes import rows
    from bbstream.cli.terminal import blame as terminal
    from bbstream.runtime.io.spreadsheet import as_text

    if form == "table":
        terminal.print_answer(answer, top)
        return
    if form == "json":
        style = orjson.OPT_UTC_Z | orjson.OPT_APPEND_NEWLINE
        data = b"".join(orjson.dumps(row, option=style) for row in rows.slice_rows(answer))
    else:
        table = rows.slice_table(answer)
        users_text = table.select(pl.col(pl.String))
        table = table.with_columns(map(as_text, users_text))
        data = table.write_csv(datetime_format=POLARS_TIMESTAMP).encode()
    click.echo(data, nl=False)
    for line in terminal.other_verdicts(answer, top):
        logger.info("%s", line)
