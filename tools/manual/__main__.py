"""`python -m tools.manual`."""

import sys
import tempfile
from pathlib import Path

import click

from tools.jars import MissingTool
from tools.manual.examples import PATIENCE, Reader
from tools.manual.pages import all_pages, with_texts
from tools.manual.stage import SharedBroker


@click.command()
@click.argument("pages", nargs=-1, type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--update", is_flag=True, help="Replace each output that differs with the real one.")
@click.option("--patience", default=PATIENCE, help="Seconds to wait for what a running job does.")
def main(pages: tuple[Path, ...], update: bool, patience: int) -> None:
    """Run the examples of these PAGES of the manual, or of all, and show where they are wrong."""
    with SharedBroker() as broker:
        results = [_follow(page, broker, update, patience) for page in pages or all_pages()]
    sys.exit(not all(results))


def _follow(page: Path, broker: SharedBroker, update: bool, patience: int) -> bool:
    """Returns whether the page is right."""
    text = page.read_text("utf-8")
    with tempfile.TemporaryDirectory() as folder:
        reader = Reader(page, Path(folder), patience)
        try:
            reader.follow(broker)
        except MissingTool as error:
            reader.faults.append(f"{page}: {error}")
    for fault in reader.faults:
        click.echo(f"{fault}\n")
    if update and reader.corrections:
        page.write_text(with_texts(text, reader.corrections), "utf-8")
        click.echo(f"Updated {page}.")
    return not reader.faults


if __name__ == "__main__":
    main()
