"""`bbstream fit`."""

import logging
from functools import partial
from typing import Any

import click

from bbstream.cli import options as shared
from bbstream.lang import format_prior
from bbstream.lang.printer import format_value
from bbstream.spec import limits
from bbstream.spec.model import OUTCOME, Spec

logger = logging.getLogger(__name__)
_EXAMPLES = """\b
Examples:
  bbstream fit specs/ranking.bbs specs/fixtures/sellers.csv
  bbstream fit -e 'success click; by item_id' clicks.csv
  bbstream fit slo.bbs kafka:requests --since 7d --components 2
"""


@click.command(
    "fit", short_help="Learn a prior from how the rate varies between keys.", epilog=_EXAMPLES
)
@shared.spec_and_inputs("prior", "report")
@click.option(
    "--components",
    metavar="K",
    type=click.IntRange(1, limits.FITTED_COMPONENTS),
    default=1,
    help="Fit a mixture of K Betas.",
)
@shared.since_option
@shared.kafka_options
def command(spec: Spec, components: int, **rest: Any) -> None:
    """Print the `prior` line under which the counts of the spec's keys are most probable.

    Each key's events count in full, whatever `window` or `decay` say. With `counts` and no `by`,
    each row is a key. Each named outcome gets a line of its own. The spec needs no `prior` or
    `report`, and they play no part.
    """
    from bbstream.runtime.prior_fitting import learn_priors

    priors = learn_priors(spec, partial(shared.read_inputs, **rest), components, logger.warning)
    if spec.outcomes:
        click.echo("prior uniform")  # a spec with `prior … for` also needs a plain `prior`
    for name, prior in priors.items():
        keys = f" for {OUTCOME.name} == {format_value(name)}" if name else ""
        click.echo(f"prior {format_prior(prior)}{keys}")
