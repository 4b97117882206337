"""`bbstream state`."""

import functools
import logging
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

import click

from bbstream.cli import options as shared
from bbstream.cli.files import replace_file
from bbstream.cli.options import Command
from bbstream.runtime.io.endpoints import address_of
from bbstream.runtime.options import Options
from bbstream.spec.model import Spec
from bbstream.text import counted

if TYPE_CHECKING:
    from bbstream.runtime.state import SavedState

logger = logging.getLogger(__name__)


def _example(line: str) -> str:
    return f"\b\nExample:\n  bbstream state {line}"


@click.group(
    "state",
    short_help="Show, move, migrate or drop saved counts.",
    epilog=_example("show checkout.bbs"),
)
def command() -> None:
    """Work on a pipeline's saved state, on Kafka or in a --state folder.

    Name the pipeline as you would to `run`: the spec, with any INPUT, --to or --state.
    --state may also be the folder that `serve` was given.
    """


def _on_saved_state(action: Command) -> Command:
    """Add the arguments that name a pipeline. The action gets its state as `saved`."""

    @shared.spec_and_inputs()
    @shared.to_option
    @shared.state_option
    @shared.kafka_options
    @functools.wraps(action)
    def located(spec: Spec, to: str | None, state: Path | None, **rest: Any) -> None:
        from bbstream.runtime.state import SavedState
        from bbstream.runtime.state_folders import pipeline_folder

        # With --state, ignore the spec's `to`, because the folder's path alone locates the state.
        to = to or ("-" if state else None)
        options = Options(
            inputs=rest.pop("inputs"),
            to=address_of([to] if to else []),
            state=pipeline_folder(state, spec.name),
            since=rest.pop("since", None),
            kafka=rest.pop("kafka"),
        )
        action(SavedState(spec, options), **rest)

    return located


@command.command(epilog=_example("show requests.bbs --state saved"))
@_on_saved_state
def show(saved: "SavedState") -> None:
    """Print the revision, the totals, the input position and each key's counts, as JSON lines."""
    from bbstream.runtime.state import show_lines

    sys.stdout.buffer.writelines(show_lines(saved.read()))


@command.command(epilog=_example("export checkout.bbs -o counts.jsonl"))
@click.option(
    "-o",
    "output",
    metavar="FILE",
    type=shared.FILE,
    default="-",
    help="Where to write it, in place of standard output.",
)
@_on_saved_state
def export(saved: "SavedState", output: Path) -> None:
    """Write the whole state to standard output or FILE. A running pipeline is not disturbed."""
    from bbstream.runtime.state import export_lines

    lines = export_lines(saved.read())
    if output == Path("-"):
        sys.stdout.buffer.writelines(lines)
    else:
        replace_file(output, lines)


@command.command(
    "import", epilog=_example("import checkout.bbs -i counts.jsonl --since 2026-03-01")
)
@click.option(
    "-i",
    "exported",
    metavar="FILE",
    type=click.File("rb"),
    default="-",
    help="The export, in place of standard input.",
)
@shared.since_option
@_on_saved_state
def import_(saved: "SavedState", exported: BinaryIO) -> None:
    """Seed a pipeline that has no state from an export, on standard input or in FILE.

    With Kafka input, --since must say when the exported counts end.
    """
    from bbstream.runtime.state import parse_export

    logger.info("Imported %s.", counted(saved.seed(parse_export(exported)), "key"))


@command.command(epilog=_example("migrate checkout.bbs"))
@shared.since_option
@_on_saved_state
def migrate(saved: "SavedState") -> None:
    """Keep the counts across an edit to `from`, `where` or `success`. A copy on Kafka stops.

    Events so far stay counted by the old rule. A new topic is read from --since.
    """
    logger.info("Kept the counts of %s.", counted(saved.migrate(), "key"))


def _with_key(action: Command) -> Command:
    """Turn FIELD=VALUE arguments into `key`, except for existing paths such as day=1/a.csv."""

    @functools.wraps(action)
    def split(arguments: tuple[str, ...], null: tuple[str, ...], **rest: Any) -> None:
        from bbstream.events.values import composed

        pairs = [each for each in arguments if "=" in each and not os.path.exists(each)]  # noqa: PTH110
        key: dict[str, str | None] = dict.fromkeys(null)
        for name, _, value in (composed(each).partition("=") for each in pairs):
            if name in key:
                raise click.UsageError(f"{name} is given twice. Forget one value at a time.")
            key[name] = value
        if not key:
            raise click.UsageError("Name the keys to forget, as in service=legacy.")
        action(arguments=tuple(each for each in arguments if each not in pairs), key=key, **rest)

    return split


@command.command(epilog=_example("forget checkout.bbs service=legacy"))
@click.option("--null", metavar="FIELD", multiple=True, help="The keys that lack this field.")
@_with_key
@_on_saved_state
def forget(saved: "SavedState", key: dict[str, str | None]) -> None:
    """Drop the keys that match each FIELD=VALUE after the spec, with their counts and alerts.

    A copy on Kafka stops. The next run sends the end of any alert that was raised.
    """
    logger.info("Forgot %s.", counted(saved.forget(key), "key"))


@command.command(epilog=_example("reset checkout.bbs"))
@_on_saved_state
def reset(saved: "SavedState") -> None:
    """Drop the state, so that the next run counts from the start. A copy on Kafka stops."""
    logger.info("The state is dropped." if saved.reset() else "There was no state to drop.")
