"""`bbstream plot`."""

import logging
from pathlib import Path
from typing import Any

import click

from bbstream.cli import options as shared
from bbstream.errors import BbstreamError, UsageError
from bbstream.lang.reader import parse_prior
from bbstream.spec.model import Spec

logger = logging.getLogger(__name__)

_EXAMPLES = """\b
Examples:
  bbstream plot specs/two-coins.bbs specs/coin-flips.txt -o coins.png
  bbstream plot specs/ab-test.bbs specs/fixtures/signups.csv -o signups.svg
  bbstream plot specs/two-coins.bbs specs/coin-flips.txt --prior jeffreys -o priors.png
  bbstream plot slo.bbs kafka:requests --since 6h -o today.png
"""


@click.command("plot", short_help="Draw the posteriors as a picture.", epilog=_EXAMPLES)
@shared.spec_and_inputs("report")
@click.option(
    "-o", "--output", metavar="FILE", required=True, type=shared.FILE, help="A .png or .svg file."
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
def command(spec: Spec, output: Path, priors: tuple[str, ...], **rest: Any) -> None:
    """Draw what the events say about the rate.

    One key gets its prior, likelihood and posterior, its predictions, and its estimate over time.
    Arms and a few keys are overlaid. Many keys are ranked.
    """
    others = {text: parse_prior(text, spec) for text in priors}
    check_can_draw(output)
    from bbstream.charts import PlotData
    from bbstream.charts.figure import save

    save(PlotData(spec, shared.read_inputs(spec, **rest), others), output)
    logger.info("Wrote %s.", output)


def check_can_draw(output: Path) -> None:
    if output.suffix.lower() not in (".png", ".svg"):
        raise UsageError(f"{output}: the picture's name must end in .png or .svg")
    if not output.parent.is_dir():
        raise BbstreamError(f"{output.parent}: there is no such folder")
    from bbstream.charts import check_installed

    check_installed()
