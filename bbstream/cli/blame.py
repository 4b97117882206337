"""`bbstream blame`."""

import logging
from contextlib import closing, suppress
from typing import Any

import click

from bbstream.cli import options as shared
from bbstream.cli.options import DURATION, WHEN, Parsed
from bbstream.errors import UsageError
from bbstream.runtime.options import Options
from bbstream.spec.model import Spec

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
@shared.spec_and_inputs("prior", "report")
@click.option(
    "--at",
    type=WHEN,
    help="When the trouble began: 15m (ago) or a timestamp.  [default: it is found]",
)
@click.option("--for", "length", type=DURATION, help="Look at only this long from then on.")
@click.option(
    "--by",
    type=Parsed("FIELD,...", _names),
    help="The fields to look at.  [default: the spec's `blame`, or else all with few values]",
)
@click.option(
    "--since",
    type=WHEN,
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
@shared.strict_option
@shared.kafka_options
def command(
    spec: Spec,
    at: int | None,
    length: int | None,
    by: tuple[str, ...] | None,
    since: int | None,
    form: str,
    top: int,
    **rest: Any,
) -> None:
    """Name the slices of traffic whose rate fell, such as one version in one region.

    For each key of the spec, it compares the events from the onset on with those before it. It
    names no slice if nothing changed, or if everything changed alike, and says which. It reads what
    `run` reads, touches no state, and pages nobody.
    """
    from bbstream.causes.inquiry import Question
    from bbstream.causes.rows import slice_rows, slice_table
    from bbstream.cli.terminal.blame import other_verdicts, print_answer
    from bbstream.cli.terminal.progress import ProgressBar
    from bbstream.cli.terminal.rows import echo_csv, echo_json
    from bbstream.runtime.blame_inputs import blame_inputs

    question = Question(since=since, at=at, length=length, by=by or ())
    with closing(ProgressBar()) as bar:
        answer = blame_inputs(spec, question, Options(**rest), bar.show)
    for note in answer.notes:
        logger.info("%s", note)
    with suppress(BrokenPipeError):  # the reader has seen enough, as with `| head`
        if form == "table":
            print_answer(answer, top)
            return
        if form == "json":
            echo_json(slice_rows(answer))
        else:
            echo_csv(slice_table(answer))
        for line in other_verdicts(answer, top):
            logger.info("%s", line)
