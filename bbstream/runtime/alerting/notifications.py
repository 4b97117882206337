"""Builds the notification of a page's start or end, and the body that each receiver gets for it."""

import uuid
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any, NamedTuple, NotRequired, TypedDict

from bbstream.clock import as_datetime, microseconds, timestamp
from bbstream.engine import Key, ReportBatch, Transition, as_dicts
from bbstream.runtime.alerting.wording import Reasons, clock_time, name_fields
from bbstream.runtime.labels import label_names, label_value
from bbstream.spec.durations import SECOND, UNITS, format_length
from bbstream.spec.model import Spec

OWN_ALERTS = "bbstream_unhealthy", "bbstream_over_limit", "bbstream_undelivered"
UNHEALTHY, OVER_LIMIT, UNDELIVERED = OWN_ALERTS

# Alertmanager ends a page by itself if it is not renewed for this long.
_LEASE = timedelta(hours=1)
# Used instead of `_LEASE` when no process may be left to end the page. That holds for bbstream's
# own alert that its input or state is unreachable, since the alert can't be saved, and for a page
# opened by a copy of the pipeline that another copy may have replaced.
_SHORT_LEASE = timedelta(minutes=5)
# Alertmanager ignores an end in its future, so date ends this far back in case our clock is ahead.
_CLOCK_SKEW = timedelta(minutes=1)
# Refresh a page's figures at most this often under short windows, since each refresh is saved.
_FRESH = 20 * SECOND
_OUR_LABELS = ("alertname", "spec")

Message = dict[str, Any]
Labels = frozenset[tuple[str, str]]


class Notification(TypedDict):
    """The start or the end of a page. The field names are in saved state, so don't rename them."""

    id: str
    text: str
    message: Message  # as `alerts to kafka` would get it
    labels: dict[str, str]  # Alertmanager identifies the page by these
    starts_at: str
    ends_at: str | None
    # In microseconds of event time. A page that an older release opened has neither.
    since: NotRequired[int]  # when its alert fired
    as_of: NotRequired[int]  # the time of the figures in `text`


class Blame(NamedTuple):
    text: str
    slices: list[dict[str, str | None]]  # each slice's values, by field


class Extras(NamedTuple):
    """What is sent with a notification, and is not stored."""

    blame: Blame | None = None
    link: str | None = None


def with_messages(
    batch: ReportBatch, changes: Sequence[Transition]
) -> Iterator[tuple[Transition, Message, str | None]]:
    """Pair each change with its message and, if the alert fires, a sentence that says why."""
    firing = {change.alert for change in changes if change.state == "firing"}
    reasons = {each.name: Reasons(batch, each) for each in batch.spec.alerts if each.name in firing}
    messages = (message for frame in batch.alert_frames(changes) for message in as_dicts(frame))
    for change, message in zip(changes, messages, strict=True):
        why = reasons[change.alert].at(change.row) if change.state == "firing" else None
        yield change, message, why


def own_message(spec: Spec, alert: str, cause: str) -> Message:
    """An alert about bbstream, with the labels of the spec's first alert so it is routed alike."""
    message: Message = {"spec": spec.name, "revision": spec.revision, "key": {}, "alert": alert}
    message |= {"state": "firing", "previous": "ok", "cause": cause}
    labels = spec.alerts[0].labels if spec.alerts else ()
    return message | {"labels": dict(labels)} if labels else message


def start_of(message: Message, why: str, now: int, since: int | None = None) -> Notification:
    since = min(since or now, now)
    return Notification(
        id=uuid.uuid4().hex,
        text=_firing(message, why, since, since),
        message=message,
        labels=_labels(message),
        starts_at=as_datetime(now).isoformat(),
        ends_at=None,
        since=since,
        as_of=since,
    )


def refreshed(
    pages: Mapping[tuple[str, Key], Notification], batch: ReportBatch, now: int
) -> Iterator[tuple[tuple[str, Key], Notification]]:
    """Yield each open page for which the batch has newer figures, with its text updated.

    Pages are given by their alert's name and their key.
    """
    if not pages:
        return
    window, is_partial = batch.spec.window, batch.counts.is_partial
    rows = {key: row for row, key in enumerate(batch.counts.row_keys) if not is_partial[row]}
    for alert in batch.spec.alerts:
        reasons = None
        for key, row in rows.items():
            if not (start := pages.get((alert.name, key))):
                continue
            as_of = min(int(window.end(batch.counts[row].window)), now) if window else now
            is_fresh = window and as_of - start.get("as_of", 0) < _FRESH
            if not (is_fresh or batch.alert_states[alert.name][row] == "ok"):
                reasons = reasons or Reasons(batch, alert)
                text = _firing(start["message"], reasons.at(row), fired_at(start), as_of)
                yield (alert.name, key), start | {"text": text, "as_of": as_of}


def fired_at(notification: Notification) -> int:
    return notification.get("since") or microseconds(
        datetime.fromisoformat(notification["starts_at"])
    )


def end_of(
    start: Notification,
    now: int,
    reason: str | None = None,
    ending: Message | None = None,
    time: int | None = None,
) -> Notification:
    """The notification that ends a page.

    `ending` is the engine's message for the end, if it made one, and `time` is its event time.
    """
    opening, since = start["message"], fired_at(start)
    minutes = (min(time or now, now) - since) // UNITS["m"]
    lasted = f" after {format_length(minutes * UNITS['m'])}" if minutes > 0 else ""
    message = ending or {
        **{name: opening[name] for name in ("spec", "revision", "key", "alert")},
        "state": "ok",
        "previous": "firing",
        **({"reason": reason} if reason else {}),
    }
    # Give the end the start's labels and annotations, even if an edit has changed them since.
    for name in ("labels", "annotations"):
        if _pairs(message, name):
            del message[name]
        if pairs := _pairs(opening, name):
            message[name] = pairs
    return Notification(
        id=uuid.uuid4().hex,
        text=_sentence(opening, "has ended", f" ({reason})" if reason else lasted),
        message=message,
        labels=start["labels"],
        starts_at=start["starts_at"],
        ends_at=max(start["starts_at"], as_datetime(now).isoformat()),
        since=since,
    )


def is_own(notification: Notification) -> bool:
    """Whether the alert is about bbstream itself. A spec may reuse the name, but then sends `n`."""
    return notification["message"]["alert"] in OWN_ALERTS and "n" not in notification["message"]


def labels_of(notification: Notification) -> Labels:
    """The page's identity, which its start and its end have in common."""
    return frozenset(notification["labels"].items())


def for_webhook(notification: Notification, extras: Extras) -> Message:
    text = " ".join(filter(None, [_summary(notification, extras), extras.link]))
    # Escape the text, or Slack would take <!channel> in a key for a mention.
    text = text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    since = timestamp(fired_at(notification) // SECOND * SECOND)
    added = {"since": since, "link": extras.link, "blame": extras.blame and extras.blame.slices}
    body = notification["message"] | {"id": notification["id"], "text": text}
    # If the spec names a measure `since`, `link` or `blame` with `as`, that measure wins.
    return body | {name: value for name, value in added.items() if value and name not in body}


def for_alertmanager(
    notification: Notification, extras: Extras, now: int, *, is_unsure: bool = False
) -> Message:
    message = notification["message"]
    if ended := notification["ends_at"]:
        ends = min(datetime.fromisoformat(ended), as_datetime(now) - _CLOCK_SKEW)
    else:
        is_outage = is_own(notification) and message["cause"] == "unreachable"
        ends = as_datetime(now) + (_SHORT_LEASE if is_outage or is_unsure else _LEASE)
    annotations = _renamed(_pairs(message, "annotations"), (), "annotation_")
    return {
        "labels": notification["labels"],
        "annotations": {"summary": _summary(notification, extras)} | annotations,
        **({"generatorURL": extras.link} if extras.link else {}),
        "startsAt": notification["starts_at"],
        # Alertmanager refuses an alert that ends before it starts.
        "endsAt": max(ends, datetime.fromisoformat(notification["starts_at"])).isoformat(),
    }


def _summary(notification: Notification, extras: Extras) -> str:
    return f"{notification['text']} {extras.blame.text}" if extras.blame else notification["text"]


def _firing(message: Message, why: str, since: int, as_of: int) -> str:
    """A firing page's text. Later figures are dated, as a stopped pipeline can't update them."""
    is_later = as_of // UNITS["m"] > since // UNITS["m"]
    joint = f". As of {clock_time(as_of, after=since)}, " if is_later else ": "
    return _sentence(message, "is firing", f" since {clock_time(since)}{joint}{why.rstrip('.')}")


def _sentence(message: Message, verb: str, detail: str) -> str:
    subject = f" for {name_fields(message['key'])}" if message["key"] else ""
    return f"{message['spec']}: {message['alert']} {verb}{subject}{detail}."


def _pairs(message: Message, name: str) -> dict[str, str]:
    """The alert's labels or annotations, unless a measure was given that name with `as`."""
    found = message.get(name)
    is_text = isinstance(found, dict) and all(isinstance(each, str) for each in found.values())
    return message[name] if is_text else {}


def _renamed(pairs: Mapping[str, str], taken: Sequence[str], prefix: str) -> dict[str, str]:
    return dict(zip(label_names(pairs, taken, prefix, reserved=()), pairs.values(), strict=True))


def _labels(message: Message) -> dict[str, str]:
    key = message["key"]
    labels = {"alertname": message["alert"], "spec": message["spec"]}
    labels |= _renamed(_pairs(message, "labels"), _OUR_LABELS, "label_")
    labels |= zip(label_names(key, {*labels}, "key_"), map(label_value, key.values()), strict=True)
    return {name: value for name, value in labels.items() if value}
