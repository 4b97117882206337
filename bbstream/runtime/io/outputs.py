"""Turns reports, alert changes and rejects into messages, and routes them to their sinks."""

import base64
from collections.abc import Iterable, Iterator, Mapping
from functools import partial

import orjson
import polars as pl

from bbstream.connectors.protocols import Messages, Sink
from bbstream.engine import ReportBatch, message_keys
from bbstream.events.model import RejectedRecord
from bbstream.runtime.io.endpoints import ALERTS, REJECTS, REPORTS

KAFKA_MAX_BYTES = 1_000_000  # the message limit under Spark and Quix, which can't ask the topic
_OVERHEAD = 400  # bytes to reserve in a reject's message for its JSON names and Kafka's framing

# Batches of messages, each with the name of its output.
Routed = Iterator[tuple[str, Messages]]


class Outputs:
    """A pipeline's sinks, by output. Messages for an output that has none are dropped."""

    def __init__(self, sinks: Mapping[str, Sink]) -> None:
        self.sinks = sinks
        self.unsynced = 0

    def send(self, routed: Routed) -> None:
        for output, messages in routed:
            for name, sink in self.sinks.items():
                if name.split()[0] == output:
                    sink.write(messages)
                    self.unsynced += messages.frame.height

    def sync(self) -> dict[str, int]:
        """Make everything durable, and return each file's length by its absolute path."""
        self.unsynced = 0
        return {path: size for sink in self.sinks.values() for path, size in sink.sync().items()}


def keyed(frame: pl.DataFrame) -> Messages:
    """Give reports or alert changes their Kafka message keys."""
    return Messages(frame, partial(message_keys, frame))


def report_messages(batch: ReportBatch) -> Routed:
    if batch.counts:
        yield REPORTS, keyed(batch.frame)
    yield from ((ALERTS, keyed(frame)) for frame in batch.alert_frames())


def reject_messages(
    spec_name: str, rejects: Iterable[RejectedRecord], max_bytes: int | None = None
) -> Routed:
    """A message that would be larger than `max_bytes` quotes only the start of its record."""
    rows: dict[str, list[tuple[str, ...]]] = {"raw": [], "raw_base64": []}
    for origin, reason in rejects:
        about = spec_name, origin.source, origin.position
        field, raw = _quoted(origin.raw)
        if max_bytes:
            room = max(0, max_bytes - _OVERHEAD - 2 * len(orjson.dumps([*about, reason])))
            if (size := len(orjson.dumps(raw))) > room:
                # Base64 must be cut at a multiple of four.
                raw = raw[: len(raw) * room // size // 4 * 4]
                while raw and len(orjson.dumps(raw)) > room:
                    raw = raw[: len(raw) // 8 * 4]
                reason += f" (only the start of its {len(origin.raw):,} bytes is quoted)"
        rows[field].append((*about, reason, raw))
    for field, found in rows.items():
        if found:
            names = ["spec", "source", "position", "reason", field]
            frame = pl.DataFrame(found, names, orient="row")
            yield REJECTS, Messages(frame, partial(_reject_keys, frame))


def _quoted(raw: bytes) -> tuple[str, str]:
    try:
        return "raw", raw.decode()
    except UnicodeDecodeError:
        return "raw_base64", base64.b64encode(raw).decode()


def _reject_keys(frame: pl.DataFrame) -> pl.Series:
    return frame.select("position", "source", "spec").to_struct().struct.json_encode()
