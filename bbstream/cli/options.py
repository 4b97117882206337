"""Options that several commands share, and the types of their values."""

import functools
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from bbstream.cli.specs import inline_option, spec_and_rest
from bbstream.clock import microseconds, wall_clock
from bbstream.errors import UsageError
from bbstream.lang import parse_duration, parse_share
from bbstream.runtime.io.endpoints import address_of
from bbstream.runtime.options import KafkaOptions, Options
from bbstream.spec.model import Spec
from bbstream.spec.variables import bind

if TYPE_CHECKING:
    from bbstream.events.model import Events

Command = Callable[..., None]


class Parsed(click.ParamType):  # type: ignore[type-arg]  # it is not generic in click 8.2
    """The type of an option whose text a function reads. `name` stands for the value in --help."""

    def __init__(self, name: str, parse: Callable[[str], Any]) -> None:
        self.name, self._parse = name, parse

    def convert(self, value: str, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            return self._parse(value)
        except UsageError as error:
            self.fail(str(error), param, ctx)


def instant(text: str) -> int:
    """Read `now`, a time ago or a timestamp as microseconds since the epoch."""
    now = wall_clock()
    if text.lower() == "now":
        return now
    if re.fullmatch(r"\d{9,10}|\d{12,13}", text):
        return int(text) * (10**6 if len(text) <= 10 else 10**3)
    if re.fullmatch(r"(?:[\d.]+[dhms]+)*[\d.]+[a-z]+", text.lower()):
        return max(0, now - parse_duration(text))
    try:
        moment = datetime.fromisoformat(text.upper())
    except ValueError:
        raise UsageError("write now, a time ago such as 10m, or 2026-01-31T09:00:00Z") from None
    return max(0, microseconds(moment))


def _time_limit(text: str) -> int:
    """Read `--for`. Refuse 0, since the run would then never end, nor judge its gate."""
    if not (limit := parse_duration(text)):
        raise UsageError("write a duration above 0, such as 30s")
    return limit


def _host_and_port(text: str) -> tuple[str, int]:
    host, _, port = text.rpartition(":")
    if not (port.isdecimal() and 0 < int(port) < 65536):
        raise UsageError("write HOST:PORT, such as 127.0.0.1:9100")
    return host.strip("[]") or "127.0.0.1", int(port)


def _site(text: str) -> str:
    if not re.fullmatch(r"https?://[^/?#@\s<>|]+(/[^?#\s<>|]*)?", text):
        raise UsageError("write an address with no login or query, such as https://slo.example.com")
    return text.rstrip("/")


FILE = click.Path(dir_okay=False, path_type=Path)
FOLDER = click.Path(file_okay=False, path_type=Path)
WHEN = Parsed("WHEN", instant)
DURATION = Parsed("D", parse_duration)
_HOST_PORT = Parsed("HOST:PORT", _host_and_port)

to_option = click.option(
    "--to", metavar="DEST", help="Where reports go, in place of the spec's `to`."
)
state_option = click.option(
    "--state",
    metavar="DIR",
    type=FOLDER,
    help="The folder that keeps the counts and the place in the input.",
)
since_option = click.option(
    "--since",
    type=WHEN,
    help="Where a first read of Kafka or Prometheus starts: now, 10m (ago) or a timestamp.  "
    "[default: Kafka's earliest; for Prometheus now, or 30d with --until-end]",
)
alerts_since_option = click.option(
    "--alerts-since", type=WHEN, help="Send no alert change from before this time, as in a recount."
)
data_loss_option = click.option(
    "--on-data-loss",
    "skips_lost",
    type=click.Choice(["fail", "skip"], case_sensitive=False),
    default="fail",
    callback=lambda _context, _parameter, choice: choice == "skip",
    help="If Kafka no longer has the next events, stop or go on past them.  [default: fail]",
)
format_option = click.option(
    "--format",
    "form",
    type=click.Choice(["json", "table", "csv"], case_sensitive=False),
    default=lambda: "table" if sys.stdout.isatty() else "json",
    help="[default: table on a terminal, else json]",
)
strict_option = click.option("--strict", is_flag=True, help="Fail at the first bad event.")
until_end_option = click.option(
    "--until-end", is_flag=True, help="Stop at what was the input's end at start-up."
)
for_option = click.option(
    "--for", "duration", type=Parsed("D", _time_limit), help="Stop after this long."
)
max_rejected_option = click.option(
    "--max-rejected",
    type=Parsed("SHARE", parse_share),
    help="Fail if more was rejected, overall or for a key. It replaces a gate's own check.",
)
trust_prior_option = click.option(
    "--trust-prior", is_flag=True, help="Let --require pass on the strength of the spec's prior."
)
metrics_option = click.option(
    "--metrics", type=_HOST_PORT, help="Serve /metrics, /healthz and /readyz."
)

heartbeat_option = click.option(
    "--heartbeat",
    metavar="URL",
    help="Call a dead man's switch each minute while all is well. '${VAR}' keeps it out of ps.",
)
max_keys_option = click.option(
    "--max-keys",
    metavar="N",
    type=click.IntRange(min=1),
    help="The most keys. Past it, live input rejects new keys, and files fail.  "
    "[default: 1000000; live with spans or usual, 250000]",
)


def read_inputs(spec: Spec, **options: Any) -> Iterator["Events"]:
    """Read the whole input, and log as rejects the future-dated events that an engine refuses."""
    from bbstream.engine import reject_future
    from bbstream.runtime.offline import read_events

    check = functools.partial(reject_future, spec, now=wall_clock())
    return read_events(spec, Options(**options), check)


@contextmanager
def heartbeat(options: Options, is_healthy: Callable[[], bool]) -> Iterator[None]:
    if options.heartbeat is None:
        yield
        return
    from bbstream.runtime.alerting.heartbeat import Heartbeat  # its HTTP client is slow to import

    with closing(Heartbeat(options.heartbeat, is_healthy)) as beating:
        beating.start()
        yield


def spec_and_inputs(*optional: str) -> Callable[[Command], Command]:
    """Add SPEC, -e and INPUT. The command gets `spec`, with its variables bound, and `inputs`.

    `optional` lists which of the statements `prior` and `report` the spec may leave out.
    """

    def decorate(command: Command) -> Command:
        @click.argument("arguments", nargs=-1, metavar="SPEC [INPUT]...")
        @inline_option
        @functools.wraps(command)
        def with_spec(arguments: tuple[str, ...], inline: str | None, **rest: Any) -> None:
            spec, inputs = spec_and_rest(inline, arguments, optional)
            command(spec=bind(spec), inputs=address_of(inputs), **rest)

        return with_spec

    return decorate


def http_options(command: Command) -> Command:
    for option in (
        click.option(
            "--external-url",
            type=Parsed("URL", _site),
            help="Where people reach the status page, for links in pages.  [default: --http's]",
        ),
        click.option("--http-open", is_flag=True, help="Let anyone read it, with no token."),
        click.option(
            "--http-keys",
            metavar="N",
            type=click.IntRange(min=0),
            default=1000,
            help="The most keys of one spec in /metrics.  [default: 1000]",
        ),
        click.option(
            "--http",
            type=_HOST_PORT,
            help="Serve the status page, the API, metrics and probes. :PORT means loopback.",
        ),
    ):
        command = option(command)
    return command


def kafka_options(command: Command) -> Command:
    """Add the options for reaching Kafka. The command gets them as one argument, `kafka`."""

    @click.option(
        "--brokers",
        metavar="HOST:PORT",
        envvar="BBSTREAM_BROKERS",
        help="Kafka's address.  [default: $BBSTREAM_BROKERS, then localhost:9092]",
    )
    @click.option(
        "--kafka-config",
        metavar="FILE",
        type=FILE,
        help="A Kafka client's properties file, for TLS, SASL and tuning.",
    )
    @click.option(
        "--kafka-client",
        type=click.Choice(["auto", "kafka-python", "confluent"]),
        default="auto",
        help="The library that reads and writes Kafka. auto takes confluent where it is installed.",
    )
    @click.option(
        "--schema-registry",
        metavar="URL",
        envvar="BBSTREAM_SCHEMA_REGISTRY",
        help="For Avro and JSON Schema messages.  [default: $BBSTREAM_SCHEMA_REGISTRY]",
    )
    @functools.wraps(command)
    def with_kafka(**arguments: Any) -> None:
        names = ("brokers", "kafka_config", "kafka_client", "schema_registry")
        kafka = KafkaOptions(*(arguments.pop(name) for name in names))
        command(kafka=kafka, **arguments)

    return with_kafka
