"""`bbstream plot`."""

import logging
from pathlib import Path

import click

from bbstream.cli import options as shared
from bbstream.cli.specs import inline_option, spec_and_rest
from bbstream.errors import BbstreamError, UsageError
from bbstream.lang.reader import parse_prior
from bbstream.runtime.io.endpoints import address_of
from bbstream.runtime.options import KafkaOptions, Options
from bbstream.spec.variables import bind

logger = logging.getLogger(__name__)

_EXAMPLES = """\b
Examples:
  bbstream plot specs/two-coins.bbs specs/coin-flips.txt -o coins.png
  bbstream plot specs/ab-test.bbs specs/fixtures/signups.csv -o signups.svg
  bbstream plot specs/two-coins.bbs specs/coin-flips.txt --prior jeffreys -o priors.png
  bbstream plot slo.bbs kafka:requests --since 6h -o today.png
"""


@click.command("plot", short_help="Draw the posteriors as a picture.", epilog=_EXAMPLES)
@click.argument("arguments", nargs=-1, metavar="SPEC [INPUT]...")
@inline_option
@click.option(
    "-o",
    "--output",
    metavar="FILE",
    required=True,
    type=click.Path(dir_okay=False, path_type=Path),
    help="A .png or .svg file.",
)
@click.option(
    "--prior",
    "priors",
    metavar="PRIOR",
    multiple=True,
    help="Another prior to draw beside the spec's, with its posterior. It may repeat.",
)
@shared.since_option
@shared.kafka_options
def command(
    arguments: tuple[str, ...],
    inline: str | None,
    output: Path,
    priors: tuple[str, ...],
    since: int | None,
    kafka: KafkaOptions,
) -> None:
    """Draw what the events say about the rate.

    One key gets its prior, likelihood and posterior, its predictions, and its estimate over time.
    Arms and a few keys are overlaid. Many keys are ranked.
    """
    spec, inputs = spec_and_rest(inline, arguments, optional=("report",))
    others = {text: parse_prior(text, spec) for text in priors}
    check_picture_path(output)
    # These are slow to import, and neither --help nor a spec's errors should wait for them.
    from bbstream.charts import PlotData, check_installed
    from bbstream.runtime.offline import read_events

    check_installed()
    from bbstream.charts.figure import save

    spec = bind(spec)
    options = Options(inputs=address_of(inputs), since=since, kafka=kafka)
    save(PlotData(spec, read_events(spec, options), others), output)
    logger.info("Wrote %s.", output)


def check_picture_path(output: Path) -> None:
    if output.suffix.lower() not in (".png", ".svg"):
        raise UsageError(f"{output}: the picture's name must end in .png or .svg")
    if not output.parent.is_dir():
        raise BbstreamError(f"{output.parent}: there is no such folder")
