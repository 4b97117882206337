"""Five made-up services, an outage in one region and version, and `bbstream serve` watching them.

    python -m tools.demo [--port 9464] [--kafka]

The requests go to a log file, or with --kafka to a broker, which needs Java. Pages are printed as
a webhook gets them. Ctrl-C ends it all.
"""

import argparse
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from random import Random
from typing import Any, NamedTuple

import orjson

from tools.jars import MissingTool
from tools.webhook import Webhook

SPECS = {
    "services": """alerts to webhook "${PAGER_URL}"

success status >= 100 and status < 500
by service
time ts
window 10s grace 2s
blame region, version, path

objective 99.9%
prior jeffreys
report mean over 1h, budget_left over 30d

alert page when burning fast
  labels severity="page"
alert silent when gone quiet
  labels severity="ticket"
""",
    "canary": """where service == "search"
success status >= 100 and status < 500
compare version baseline "2.4.0"
time ts

prior jeffreys
report mean, p_beats_baseline margin=-0.5% as no_worse
require no_worse > 0.95
""",
}
_TRAFFIC = {"checkout": 600, "search": 180, "login": 50, "invoices": 8, "exports": 1}  # a minute
_FIELDS = {
    "region": {"eu": 0.4, "us": 0.4, "asia": 0.2},
    "version": {"2.4.0": 0.6, "2.4.1": 0.4},
    "path": {"/": 0.5, "/api": 0.3, "/app": 0.2},
}
_BROKEN = {"service": "checkout", "region": "eu", "version": "2.4.1"}
_USUAL_ERRORS, _OUTAGE_ERRORS = 0.0004, 0.8
_BACKLOG_SECONDS = 2 * 3600
_OUTAGE = range(-7 * 60, 10 * 60)  # seconds from the start

Event = dict[str, Any]


class Input(NamedTuple):
    """Where the requests go, and how `serve` is told to read them."""

    send: Callable[[Event], object]
    addresses: Callable[[str], str]  # the first lines of the spec with this name
    options: list[str]


def _log_file(folder: Path, stack: ExitStack) -> Input:
    log = stack.enter_context((folder / "requests.jsonl").open("wb", buffering=0))
    return Input(
        lambda event: log.write(orjson.dumps(event) + b"\n"),
        lambda _: 'from file "../requests.jsonl"\n',
        ["--state", str(folder / "state")],
    )


def _topic(stack: ExitStack) -> Input:
    from kafka import KafkaAdminClient, KafkaProducer

    from tools.broker import Broker  # it needs the extra `dev`, and the plain demo doesn't

    brokers = stack.enter_context(Broker()).address
    with KafkaAdminClient(bootstrap_servers=brokers) as admin:
        admin.create_topics({"requests": {"num_partitions": 1}}, wait_for_metadata=True)
    producer = KafkaProducer(bootstrap_servers=brokers, linger_ms=100)
    stack.callback(producer.close, timeout=0.1)
    return Input(
        lambda event: producer.send("requests", orjson.dumps(event)),
        lambda name: f'from kafka "requests"\nto kafka "requests.{name}"\n',
        ["--brokers", brokers],
    )


def requests(random: Random, second: int, began: int) -> Iterator[Event]:
    """Those of one second, in a demo that `began` then."""
    is_down = second - began in _OUTAGE
    for service, traffic in _TRAFFIC.items():
        for _ in range(int(traffic / 30 * random.random() + random.random())):
            event: Event = {"ts": second, "service": service}
            for field, shares in _FIELDS.items():
                event[field] = random.choices(list(shares), list(shares.values()))[0]
            is_broken = is_down and _BROKEN.items() <= event.items()
            has_failed = random.random() < (_OUTAGE_ERRORS if is_broken else _USUAL_ERRORS)
            yield event | {"status": 503 if has_failed else 200}


def _print_page(page: dict[str, Any]) -> None:
    sentence = page["text"].rpartition(" ")[0] if "link" in page else page["text"]
    print(f"\nPAGE  {sentence}\n      {page.get('link', '')}\n", flush=True)


def _run(port: int, *, uses_kafka: bool, stack: ExitStack) -> int:
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    source = _topic(stack) if uses_kafka else _log_file(folder, stack)
    (specs := folder / "specs").mkdir()
    for name, text in SPECS.items():
        (specs / f"{name}.bbs").write_text(source.addresses(name) + text)
    random, began = Random(1), int(time.time())

    def send(second: int) -> None:
        for event in requests(random, second, began):
            source.send(event)

    for second in range(began - _BACKLOG_SECONDS, began):
        send(second)
    pager = Webhook(_print_page)
    stack.callback(pager.server_close)
    command = [sys.executable, "-m", "bbstream", "serve", specs, "--http", f":{port}"]
    environment = os.environ | {"PAGER_URL": pager.url}
    serve = stack.enter_context(subprocess.Popen([*command, *source.options], env=environment))
    stack.callback(serve.terminate)
    print(f"Open http://127.0.0.1:{port}/ and edit the specs in {specs}.", flush=True)
    while serve.poll() is None:
        second += 1
        time.sleep(max(0, second - time.time()))
        send(second)
    return serve.returncode


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, default=9464)
    parser.add_argument("--kafka", action="store_true", help="Start a broker, and use that.")
    arguments = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with suppress(KeyboardInterrupt), ExitStack() as stack:
            sys.exit(_run(arguments.port, uses_kafka=arguments.kafka, stack=stack))
    except (MissingTool, RuntimeError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
