"""`bbstream fit`."""

import logging
import os
from collections import Counter
from dataclasses import replace

import click

from bbstream.cli import options as shared
from bbstream.cli.specs import inline_option, spec_and_rest
from bbstream.lang import format_prior
from bbstream.runtime.endpoints import address_of
from bbstream.runtime.options import KafkaOptions, Options
from bbstream.spec.model import Spec
from bbstream.spec.variables import bind

logger = logging.getLogger(__name__)

_FEW_KEYS = 10


@click.command("fit", short_help="Learn a prior from how the rate varies between keys.")
@click.argument("arguments", nargs=-1, metavar="SPEC [INPUT]...")
@inline_option
@click.option(
    "--components",
    metavar="K",
    type=click.IntRange(1, 8),
    default=1,
    help="Fit a mixture of K Betas.",
)
@shared.since_option
@shared.kafka_options
def command(
    arguments: tuple[str, ...],
    inline: str | None,
    components: int,
    since: int | None,
    kafka: KafkaOptions,
) -> None:
    """Print the `prior` line under which the counts of the spec's keys are most probable.

    Each key's events count in full, whatever `window` or `decay` say. With `counts` and no `by`,
    each row is a key. The spec's own prior plays no part.

    \b
    Examples:
      bbstream fit specs/ranking.bbs specs/fixtures/sellers.csv
      bbstream fit slo.bbs kafka:requests --since 7d --components 2
    """
    spec, inputs = spec_and_rest(inline, arguments)
    spec = replace(bind(spec, os.environ), time=None, window=None, halflife=None)
    tally = _tally(spec, Options(inputs=address_of(inputs), since=since, kafka=kafka))
    _print_fit(tally, components)


def _tally(spec: Spec, options: Options) -> Counter[tuple[float, float]]:
    """How many keys have each pair of successes and failures."""
    # Imported late: they take a while, which --help and a broken spec shouldn't wait for.
    from bbstream.runtime.offline import count_events, read_events

    batches = read_events(spec, options)
    if spec.counts and not spec.key_fields:
        logger.info("The spec has no `by`, so each row is taken as a key of its own.")
        frames = (events.accepted.select("successes", "failures") for events in batches)
        return Counter(pair for frame in frames for pair in frame.iter_rows())
    return Counter((report.successes, report.failures) for report in count_events(spec, batches))


def _print_fit(tally: Counter[tuple[float, float]], components: int) -> None:
    import numpy as np

    from bbstream.bayes.fit import Groups, best_supported, fit

    rows = sorted((*pair, copies) for pair, copies in tally.items() if any(pair))
    groups = Groups(*np.array(rows, float).reshape(-1, 3).T)
    fits = fit(groups, components)
    prior, log_evidence, is_capped = fits[-1]
    logger.info("Fitted to %s keys, with a log evidence of %.4f.", f"{groups.size:,}", log_evidence)
    if groups.size < _FEW_KEYS:
        logger.warning("So few keys give only a rough idea of the prior's strength.")
    if is_capped:
        logger.warning("One component's keys show no spread. Its strength is the data's size.")
    if (supported := best_supported(fits, groups)) < components:
        logger.warning("The gain over --components %d is small enough to be chance.", supported)
    click.echo(f"prior {format_prior(prior)}")
