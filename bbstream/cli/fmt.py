"""`bbstream fmt`."""

from collections.abc import Sequence
from pathlib import Path

import click

from bbstream.cli.files import replace_file
from bbstream.cli.specs import echo, paths_argument, spec_files
from bbstream.errors import BbstreamError, UsageError
from bbstream.lang.formatter import format_spec
from bbstream.lang.reader import read_text

_EXAMPLES = """\b
Examples:
  bbstream fmt checkout.bbs
  bbstream fmt --check specs/
"""


@click.command("fmt", epilog=_EXAMPLES)
@paths_argument
@click.option("--check", is_flag=True, help="Change nothing; exit 1 if a file would change.")
def command(paths: Sequence[Path], check: bool) -> None:
    """Rewrite specs in the one standard layout.

    Comments are kept, and the revision never changes.
    """
    errors, untidy = [], []
    for path in spec_files(paths):
        try:
            text = read_text(path)
            formatted = format_spec(text, origin=str(path))
        except UsageError as error:
            errors.append(str(error))
            continue
        if formatted != text:
            untidy.append(path)
            if not check:
                replace_file(path, [formatted.encode()])
            echo(f"{path}: {'not formatted' if check else 'formatted'}", err=True)
    if errors:
        raise UsageError("\n\n".join(errors))
    if check and untidy:
        raise BbstreamError("Run `bbstream fmt` without --check to format them.")
