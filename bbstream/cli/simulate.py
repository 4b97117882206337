"""`bbstream simulate`."""

import json
import os
import sys
from contextlib import closing
from functools import partial
from typing import Any

import click

from bbstream.cli.options import DURATION, Parsed, trust_prior_option
from bbstream.cli.specs import echo, inline_option, spec_and_rest
from bbstream.lang import parse_share
from bbstream.spec.variables import bind

_LISTS = ("--rate", "--traffic", "--then", "--drift", "--ramp", "--key")
_EXAMPLES = """\b
Examples:
  bbstream simulate specs/ab-test.bbs --rate A=4% B=5% --traffic 1000/d --for 60d
  bbstream simulate specs/slo.bbs --rate 99.95% --then 90% --at 6h --traffic 2/m --for 8h
  bbstream simulate specs/canary.bbs --rate 99.8% --traffic 300/m --for 10m
"""


class _Command(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Read `--rate A=4% B=5%` as `--rate A=4% --rate B=5%`, and so for all of `_LISTS`."""
        spelt: list[str] = []
        for word in args:
            is_spec = word.endswith(".bbs") or os.path.exists(word)  # noqa: PTH110
            if len(spelt) > 1 and spelt[-2] in _LISTS and not (word.startswith("-") or is_spec):
                spelt.append(spelt[-2])
            spelt.append(word)
        return super().parse_args(ctx, spelt)


@click.command(
    "simulate",
    cls=_Command,
    short_help="See how often alerts fire on made-up traffic.",
    epilog=_EXAMPLES,
)
@click.argument("arguments", nargs=-1, metavar="SPEC")
@inline_option
@click.option(
    "--rate",
    "rates",
    metavar="[NAME=]R",
    multiple=True,
    required=True,
    help="The true rate. NAME is an arm, an outcome, or OUTCOME.ARM.",
)
@click.option(
    "--traffic",
    metavar="[NAME=]N/D",
    multiple=True,
    required=True,
    help="Trials for each arm, such as 30/m or 1000/1d.",
)
@click.option("--for", "duration", required=True, help="The length of a run.", type=DURATION)
@click.option("--then", metavar="[NAME=]R", multiple=True, help="The rate after --at.")
@click.option("--at", help="When the rate changes.", type=DURATION)
@click.option("--every", help="Without `window`, how often to look.  [default: 1d]", type=DURATION)
@click.option(
    "--burstiness",
    default="0",
    type=Parsed("RHO", parse_share),
    help="Draw each step's rate from a Beta with this correlation.",
)
@click.option(
    "--users",
    metavar="N",
    type=click.IntRange(1, 1_000_000),
    help="Each arm's trials come from this many returning users.",
)
@click.option(
    "--likeness",
    type=Parsed("RHO", parse_share),
    help="With --users, the correlation between one user's trials.",
)
@click.option(
    "--ramp", metavar="[NAME=]N/D", multiple=True, help="Move the traffic steadily to this."
)
@click.option("--drift", metavar="[NAME=]R", multiple=True, help="Move the rate steadily to this.")
@click.option(
    "--past",
    help="Healthy traffic before each run.  [default: what `usual` learns from]",
    type=DURATION,
)
@click.option("--key", metavar="FIELD=VALUE", multiple=True, help="The key, for `… for` lines.")
@click.option(
    "--runs",
    metavar="N",
    type=click.IntRange(1, 1_000_000),
    default=500,
    show_default=True,
    help="More make the figures surer.",
)
@click.option(
    "--seed",
    metavar="N",
    type=click.IntRange(min=0),
    default=0,
    show_default=True,
    help="The same seed gives the same figures.",
)
@click.option("--require", metavar="CONDITION", help="One more `require`.")
@trust_prior_option
def command(
    arguments: tuple[str, ...],
    inline: str | None,
    runs: int,
    seed: int,
    require: str | None,
    trust_prior: bool,
    **traffic: Any,
) -> None:
    """Run a spec many times on random traffic, and say how often each alert fires, and how soon.

    It opens none of the spec's inputs or outputs. A terminal gets sentences, and a pipe JSON.
    """
    spec, rest = spec_and_rest(inline, arguments)
    if rest:
        raise click.UsageError(f"It draws its own events, so it has no use for {rest[0]}.")
    from bbstream.cli.terminal.progress import ProgressBar
    from bbstream.simulation import read_scenario, simulate
    from bbstream.simulation.result import describe

    spec = bind(spec)
    scenario = read_scenario(spec, **traffic)
    with closing(ProgressBar()) as bar:
        show = partial(bar.show, "Simulating")
        result = simulate(
            spec,
            scenario,
            runs,
            seed=seed,
            require=require,
            trust_prior=trust_prior,
            on_progress=show,
        )
    if sys.stdout.isatty():
        echo("\n".join(describe(result, scenario)))
    else:
        click.echo(json.dumps(result.summary()))
