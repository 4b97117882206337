"""The arguments by which commands name their specs, and the printing of specs' messages."""

from collections.abc import Collection, Sequence
from pathlib import Path

import click

from bbstream.errors import UsageError
from bbstream.lang import load, parse
from bbstream.lang.reader import specs_under
from bbstream.spec.model import Spec
from bbstream.text import printable_lines

inline_option = click.option(
    "-e", "inline", metavar="TEXT", help="The text of a spec, in place of its file."
)
paths_argument = click.argument("paths", nargs=-1, type=click.Path(path_type=Path))


def spec_and_rest(
    inline: str | None, arguments: Sequence[str], optional: Collection[str] = ()
) -> tuple[Spec, Sequence[str]]:
    """Returns the spec, from `-e` or else the first argument's file, and the other arguments."""
    if inline is None and not arguments:
        raise click.UsageError("Give a spec's file, or its text with -e.")
    if inline is None:
        spec, arguments = load(arguments[0], optional=optional), arguments[1:]
    else:
        spec = parse(inline, optional=optional)
    echo_warnings(spec)
    return spec, arguments


def spec_files(paths: Sequence[Path]) -> list[Path]:
    """Lists the specs that the paths name. A folder stands for every .bbs file under it."""
    if not paths:
        raise click.UsageError("Give a spec's file, or a folder of them.")
    files: list[Path] = []
    for path in paths:
        found = specs_under(path)
        if not found:
            raise UsageError(f"{path}: there is no .bbs file in this folder")
        files += found
    return list(dict.fromkeys(files))


def echo(message: object, *, err: bool = False) -> None:
    """Prints text that may quote a spec or an event, with its control characters made harmless."""
    click.echo(printable_lines(message), err=err)


def echo_warnings(spec: Spec) -> None:
    for warning in spec.warnings:
        echo(f"{warning}\n", err=True)
