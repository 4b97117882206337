"""`bbstream init`."""

import click

from bbstream.cli import options as shared
from bbstream.runtime.io.endpoints import address_of
from bbstream.runtime.options import KafkaOptions

_EXAMPLES = """\b
Examples:
  bbstream init access.log > requests.bbs
  bbstream init kafka:payments --since 1h > payments.bbs
  bbstream init prometheus:http://localhost:9090 "{job='api'}" > api.bbs
"""


@click.command(
    "init", short_help="Print a starter spec for a file, a topic or Prometheus.", epilog=_EXAMPLES
)
@click.argument("sample")
@click.argument("selector", required=False)
@shared.since_option
@shared.kafka_options
def command(sample: str, selector: str | None, since: int | None, kafka: KafkaOptions) -> None:
    """Look at the first events of SAMPLE, and print a spec that counts them.

    SAMPLE is a file, `-`, kafka:TOPIC or prometheus:URL. The spec's comments say what was guessed:
    the format, the outcome, a key and the time. They also list the next best guesses at the
    outcome. On Prometheus, a SELECTOR limits the search to some series.
    """
    source = address_of([sample])
    assert source
    if source.kind == "prometheus":
        from bbstream.starter.prometheus import prometheus_spec

        click.echo(prometheus_spec(source, selector, since), nl=False)
    elif selector is None:
        from bbstream.starter import read_sample, starter_spec

        click.echo(starter_spec(read_sample(source, since, kafka)), nl=False)
    else:
        raise click.UsageError("Name one SAMPLE. Only prometheus:URL takes a SELECTOR after it.")
