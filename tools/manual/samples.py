"""The made-up files, topics and counters that the manual's examples take a reader to have.

Traffic ends at the present, and follows fixed patterns, so its counts are the same at any hour.
"""

import io
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from itertools import accumulate

import fastavro
import orjson

from tools.prometheus import History

Events = Iterator[tuple[float, dict[str, object]]]  # each with its time in seconds

ORDER_SCHEMA = {
    "type": "record",
    "name": "Order",
    "fields": [{"name": "service", "type": "string"}, {"name": "paid", "type": "boolean"}],
}
_DAY = 1440  # minutes
_BUCKETS = "http_request_duration_seconds_bucket"

_REQUESTS_SPEC = """parse as combined
success status >= 100 and status < 500
by method
prior jeffreys
report mean
"""
_CHECKOUT_SPEC = """name checkout
from kafka "payments"
to kafka "payments.posteriors"
success paid
by service
prior jeffreys
report mean
"""
_SLO_SPEC = """name slo
from kafka "requests"
to kafka "requests.slo"
success status >= 100 and status < 500
by service
time ts
window 1m
objective 99.9%
prior jeffreys
report mean over 1h, burn over 30m
alert page when burning fast
"""


def files(now: int) -> dict[str, str]:
    """The text of each sample file, by its path."""
    access_log = "".join(
        f"192.0.2.1 - - [02/Mar/2026:09:{second // 60:02}:{second % 60:02} +0000] "
        f'"GET /pay HTTP/1.1" {200 if second % 100 else 503} 12 "-" "curl"\n'
        for second in range(1000)
    )
    load_test = "timeStamp,label,responseCode,success\n" + "".join(
        f"{1772442000000 + 500 * number},{('pay', 'search')[number % 2]},"
        f"{'200,true' if number % 25 else '503,false'}\n"
        for number in range(1000)
    )
    lines = (orjson.dumps(each).decode() + "\n" for _, each in requests(now))
    return {
        "requests.bbs": _REQUESTS_SPEC,
        "checkout.bbs": _CHECKOUT_SPEC,
        "slo.bbs": _SLO_SPEC,
        "/etc/bbstream/slo.bbs": _SLO_SPEC,
        "results.jtl": load_test,
        "access.log": access_log,
        "logs/access.log": access_log,
        "requests.jsonl": "".join(lines),
        "before-march/payments.csv": "service,paid\n" + "shop,1\n" * 95 + "shop,0\n" * 5,
        "/run/secrets/token": "made-up",
    }


def requests(now: float) -> Events:
    """Fifty minutes of two services. For the last ten, checkout's 2.4.1 has failed in `eu`."""
    start = int(now) - 3000
    for second in range(3000):
        region, version = ("eu", "us")[second % 2], ("2.4.0", "2.4.0", "2.4.1")[second % 3]
        for service in ("checkout", "search"):
            is_down = second >= 2400 and (service, region, version) == ("checkout", "eu", "2.4.1")
            request = _request(start + second, service, 503 if is_down else 200)
            yield start + second, request | {"region": region, "version": version}


def healthy_requests(now: float, count: int) -> Iterator[dict[str, object]]:
    for number in range(count):
        yield _request(now, "pay", 200) | {"track": ("stable", "canary")[number % 2]}


def _request(at: float, service: str, status: int) -> dict[str, object]:
    return {"ts": _iso(at), "service": service, "status": status, "duration_ms": 40}


def payments(now: float) -> Events:
    """Fifty minutes of payments, of which one in twenty is declined."""
    for number in range(1000):
        at, is_paid = int(now) - 3000 + 3 * number, number % 20 > 0
        where = {"service": "shop", "country": "DE", "method": "card", "processor": "north"}
        status = "approved" if is_paid else "declined"
        yield at, {"ts": _iso(at), **where, "status": status, "paid": is_paid}


def orders_in_avro(now: int, schema_id: int) -> Iterator[tuple[float, bytes]]:
    for at, payment in payments(now):
        fastavro.schemaless_writer(body := io.BytesIO(), ORDER_SCHEMA, payment)
        yield at, b"\0" + schema_id.to_bytes(4) + body.getvalue()


def _iso(at: float) -> str:
    return f"{datetime.fromtimestamp(at, UTC):%Y-%m-%dT%H:%M:%SZ}"


def month_of_counters(now: int) -> History:
    """`checkout` is busy and had one outage. `invoices` is quiet and had five failures."""
    outage = range(-10 * _DAY, -10 * _DAY + 20)
    failures = {-2 * half for half in (19_500, 18_700, 6_100, 5_300, 5_200)}

    def checkout(minute: int) -> tuple[int, int, int]:
        failed = 48 if minute in outage else int(minute % 8 == 0)
        return 598 - failed, 2, failed

    def invoices(minute: int) -> tuple[int, int, int]:
        is_slow, has_failed = minute % 480 == 240, minute in failures
        return int(minute % 2 == 0 and not is_slow and not has_failed), is_slow, has_failed

    minutes = range(-31 * _DAY, 15)
    return {
        **_counters(now, minutes, "checkout", "/pay", checkout),
        **_counters(now, minutes, "invoices", "/invoice", invoices),
    }


def two_hours_of_counters(now: int) -> History:
    """One job, whose handler `/pay` has failed a tenth of its requests for a quarter of an hour."""

    def pay(minute: int) -> tuple[int, int, int]:
        return (538, 2, 60) if minute > -15 else (598, 2, 0)

    minutes = range(-120, 15)
    history = {
        **_counters(now, minutes, "api", "/pay", pay),
        **_counters(now, minutes, "api", "/search", lambda _: (598, 2, 0)),
    }
    every = ',le="+Inf"'
    return history | {
        series.replace(_BUCKETS, "http_requests_total").replace(every, ""): values
        for series, values in history.items()
        if every in series
    }


def _counters(
    now: int, minutes: range, job: str, handler: str, traffic: Callable[[int], tuple[int, int, int]]
) -> dict[str, list[tuple[float, int]]]:
    """A histogram, scraped each minute. `traffic` gives a minute's fast, slow and failed requests.

    Minute 0 is the present one. Samples go on past it, so a pipeline that follows them finds more.
    """
    times = [now // 60 * 60 + 60 * minute + 1 for minute in minutes]
    fast, slow, failed = (
        list(accumulate(map(int, each))) for each in zip(*map(traffic, minutes), strict=True)
    )
    served = [sum(each) for each in zip(fast, slow, strict=True)]
    target = f'job="{job}",instance="{job}-1"'
    buckets = {(200, 0.5): fast, (200, "+Inf"): served, (500, 0.5): failed, (500, "+Inf"): failed}
    history = {f"up{{{target}}}": [(at, 1) for at in times]}
    for (code, le), counts in buckets.items():
        labels = f'{target},handler="{handler}",code="{code}",le="{le}"'
        history[f"{_BUCKETS}{{{labels}}}"] = list(zip(times, counts, strict=True))
    return history
