"""`bbstream explain`."""

import json
from collections.abc import Sequence

import click

from bbstream.cli.specs import echo, inline_option, spec_and_rest
from bbstream.spec.columns import report_schema

_EXAMPLES = """\b
Examples:
  bbstream explain checkout.bbs
  bbstream explain -e 'prior Beta(low=1%, high=5%); report mean'
  bbstream explain checkout.bbs --schema > checkout.schema.json
"""


@click.command("explain", epilog=_EXAMPLES)
@click.argument("arguments", metavar="SPEC", nargs=-1)
@inline_option
@click.option("--schema", is_flag=True, help="Print the JSON Schema of the reports instead.")
def command(arguments: Sequence[str], inline: str | None, schema: bool) -> None:
    """Say in plain words what a spec does.

    That is what it counts, what its prior believes, what it reports and what fires its alerts.
    """
    spec, rest = spec_and_rest(inline, arguments)
    if rest:
        raise click.UsageError("Give one spec.")
    if schema:
        click.echo(json.dumps(report_schema(spec), indent=2))
        return
    from bbstream.explanation import explain

    echo(explain(spec))
