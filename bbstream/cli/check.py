"""`bbstream check`."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import click

from bbstream.cli.specs import echo, inline_option, paths_argument, spec_files
from bbstream.errors import UsageError
from bbstream.lang import load, parse
from bbstream.lang.reader import read_text
from bbstream.spec.edits import classify_edit
from bbstream.spec.model import Spec


@click.command("check")
@paths_argument
@inline_option
@click.option(
    "--against",
    metavar="OLD",
    type=click.Path(path_type=Path),
    help="An earlier version of the spec. Says whether the edit keeps the counts.",
)
def command(paths: Sequence[Path], inline: str | None, against: Path | None) -> None:
    """Find every error in specs, without running them.

    \b
    Examples:
      bbstream check checkout.bbs
      bbstream check specs/
      bbstream check -e 'prior uniform; report mean'
      bbstream check checkout.bbs --against deployed/checkout.bbs
    """
    readers: dict[Path, Callable[[], Spec]] = {}
    if inline is not None:
        readers[Path("spec")] = partial(parse, inline)
    if paths or inline is None:
        readers |= {path: partial(load, path) for path in spec_files(paths)}
    if against and len(readers) > 1:
        raise click.UsageError("--against compares one spec with its earlier version.")
    errors = []
    for path, read in readers.items():
        try:
            echo(f"{path}: {_verdict(read(), path, against)}")
        except UsageError as error:
            errors.append(str(error))
    if errors:
        raise UsageError("\n\n".join(errors))


def _verdict(spec: Spec, path: Path, against: Path | None) -> str:
    if against is None:
        return f"ok, revision {spec.revision}"
    # The old version is usually a copy under another file name, which is no rename.
    old = parse(read_text(against), name=path.stem, origin=str(against))
    edit = classify_edit(old, spec)
    return f"{edit.kind.value}. {edit}"
