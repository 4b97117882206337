"""Writes a first spec for a Prometheus, which pages on its services' errors and latency."""

import re
from collections.abc import Iterator
from contextlib import closing

from bbstream.clock import wall_clock
from bbstream.connectors.prometheus import Client, Unavailable
from bbstream.connectors.prometheus.series import bound_text
from bbstream.errors import BbstreamError
from bbstream.lang.formatter import format_spec
from bbstream.lang.printer import format_value, format_values
from bbstream.spec.addresses import Address
from bbstream.spec.durations import UNITS
from bbstream.starter.prometheus_guesses import (
    GRPC_LABEL,
    Guess,
    Search,
    blamed_labels,
    key_label,
    latency_limit,
)
from bbstream.starter.words import comment, field
from bbstream.text import printable

_LOOKS_BACK = (UNITS["h"], UNITS["d"], 30 * UNITS["d"])
_NAMED = 8
# The codes that gRPC gives when the server is at fault, and not its caller.
_GRPC_FAULTS = (
    "Unknown",
    "DeadlineExceeded",
    "Unimplemented",
    "Internal",
    "Unavailable",
    "DataLoss",
)
_ALERTS = """\
alert page when burning fast
  labels severity="page"
alert ticket when burning slowly
  labels severity="ticket"
alert silent when gone quiet
  labels severity="ticket"

# To page, add this line, and start it with `bbstream serve THIS_FILE --state DIR --since 30d`.
#   alerts to alertmanager "${ALERTMANAGER_URL}"
"""


def prometheus_spec(source: Address, selector: str | None, since: int | None) -> str:
    now = wall_clock()
    starts = (
        [now - length for length in _LOOKS_BACK]
        if since is None
        else [min(since, now - UNITS["m"])]
    )
    with closing(Client(source)) as client:
        try:
            for start in starts:
                search = Search(client, selector, start // 1000, now // 1000)
                if (guess := search.guess()) and all(each.series for each in guess.metrics):
                    return _text(source, search, guess)
        except Unavailable as error:
            raise error.fatal() from None
    if not (counters := [name for name in search.names if name.endswith("_total")][:_NAMED]):
        among = f" in {printable(selector)}" if selector else ""
        raise BbstreamError(f"{client.name} has no counters{among} to guess from.")
    raise BbstreamError(
        f"No counter in {client.name} has an HTTP or gRPC status, a twin that counts errors, or "
        f"buckets of latency. It has {', '.join(counters)}. Write the spec yourself, starting "
        f'with: from prometheus "${{PROMETHEUS_URL}}" "{counters[0]}"'
    )


def _text(source: Address, search: Search, guess: Guess) -> str:
    key, url = key_label(guess.metrics), source.shown[0]
    limit = latency_limit(guess.histogram) if guess.histogram else None
    has_secrets = url != source.names[0] or not re.fullmatch(r"[^\s{}$]+", url)
    variable = "${PROMETHEUS_URL}" if has_secrets else f"${{PROMETHEUS_URL:-{url}}}"
    selectors = format_values(search.selector(each.name) for each in guess.metrics)
    paragraphs = [
        [
            *comment(f"Every line here is a guess from the Prometheus at {url}, so check it."),
            "#",
            "#   bbstream backtest THIS_FILE --since 30d",
        ],
        [
            *comment("The URL has a login, so put it in this variable." if has_secrets else ""),
            f"from prometheus {format_value(variable)} {selectors}",
        ],
        comment(
            f"Other metrics to try: {', '.join(guess.others[:_NAMED])}." if guess.others else ""
        ),
        [*_available(guess), *_fast(guess, limit)],
        _keys(guess, key),
        _objectives(guess, limit),
        _ALERTS.splitlines(),
    ]
    return format_spec("\n\n".join(filter(None, map("\n".join, paragraphs))))


def _available(guess: Guess) -> Iterator[str]:
    if guess.errors and guess.requests:
        yield from comment(f"{guess.errors.name} is taken to count the failures among the others.")
        errors, requests = field(guess.errors.name), field(guess.requests.name)
        yield f"counts {errors} failures of {requests} as available"
    if not guess.statuses:
        return
    label = field(guess.status_label)
    if guess.status_label == GRPC_LABEL:
        test = f"{label} not in ({format_values(_GRPC_FAULTS)})"
    elif all(
        re.fullmatch(r"[0-9]+", each or "0") for each in guess.statuses.values(guess.status_label)
    ):
        test = f"{label} >= 100 and {label} < 500"
    else:
        test = f'{label} matches "^[1-4]"'
    is_apart = guess.histogram and guess.histogram.name != guess.statuses.name
    yield from comment("Only the server's own faults are failures.")
    yield f"success {test} as available" + " where le is null" * bool(is_apart)


def _fast(guess: Guess, limit: float | None) -> Iterator[str]:
    if guess.histogram and limit is not None:
        is_apart = guess.statuses and guess.statuses.name != guess.histogram.name
        yield from comment("`le` is the upper bound of an event's bucket, so choose one of those.")
        where = " where le is not null" if is_apart else ""
        yield f"success le <= {bound_text(limit)} as fast{where}"


def _keys(guess: Guess, key: str | None) -> Iterator[str]:
    if key:
        yield f"by {field(key)}"
    yield "window 1m"
    if blamed := blamed_labels(guess, key):
        yield from comment("A page names the slice of these labels that its failures are in.")
        yield f"blame {', '.join(map(field, blamed))}"


def _objectives(guess: Guess, limit: float | None) -> Iterator[str]:
    is_available = guess.statuses or guess.errors
    yield from comment("Put in your own objectives.")
    yield f"objective {'99.9%' if is_available else '99%'}"
    if is_available and limit is not None:
        yield 'objective 99% for outcome == "fast"'
    yield "prior jeffreys"
    yield "report mean over 1h, burn over 1h, budget_left over 30d"
