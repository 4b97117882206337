"""Which of Kafka's errors are worth waiting out, and what to say about the rest."""

import contextlib
import logging
import re
from collections.abc import Iterator

from kafka import errors

from bbstream.connectors.kafka.oauth import TokenRefused
from bbstream.connectors.kafka.settings import Settings
from bbstream.errors import BbstreamError

_PERMANENT: dict[type[Exception], str] = {
    errors.AuthorizationError: "Grant the ACLs that docs/operations.md lists.",
    errors.SaslAuthenticationFailedError: "Check the user and password in --kafka-config.",
    TokenRefused: "Check the client's id, secret and scope in --kafka-config.",
    errors.InvalidTransactionTimeoutError: (
        "Set transaction.timeout.ms in --kafka-config to the broker's transaction.max.timeout.ms."
    ),
    errors.InvalidSessionTimeoutError: "Set the broker's group.min.session.timeout.ms to 6000.",
    errors.InconsistentGroupProtocolError: "Something else uses that group: pass another --group.",
    errors.KafkaConfigurationError: "Check the settings in --kafka-config.",
    errors.UnsupportedSaslMechanismError: "Check sasl.mechanism in --kafka-config.",
    errors.MessageSizeTooLargeError: "Raise max.message.bytes or max.request.size.",
    errors.RecordListTooLargeError: "Raise the topic's segment.bytes.",
    errors.InvalidRecordError: "Check the topic's settings.",
    errors.InvalidTopicError: "A topic's name has only letters, digits, '.', '_' and '-'.",
    errors.PolicyViolationError: "Create the topic beforehand, as docs/operations.md describes.",
    errors.InvalidConfigurationError: "Create the topic beforehand.",
    errors.UnsupportedVersionError: "bbstream needs Kafka 2.8 or later.",
    errors.UnsupportedCodecError: "Use gzip, snappy, lz4 or zstd.",
}


def raise_for(error_code: int, about: str | None = None) -> None:
    if error_code:
        raise errors.for_code(error_code)(about)


def raise_if_permanent(error: Exception, doing: str) -> None:
    """Raise `BbstreamError` if retrying can't help. `doing` completes "Kafka refused to ..."."""
    # The real cause may be wrapped in another error, or only be named in its text.
    for cause in (error, *error.args):
        for kind, advice in _PERMANENT.items():
            if isinstance(cause, kind) or f"] {kind.__name__}" in str(cause):
                raise BbstreamError(f"Kafka refused to {doing}: {cause}. {advice}") from None


def failure_to_connect(settings: Settings, causes: list[Exception]) -> BbstreamError:
    for cause in causes:
        raise_if_permanent(cause, f"let us in at {settings.brokers}")
    reason = str(causes[0]).removeprefix("KafkaConnectionError: ")
    if re.search("OAuth issuer|AWS", reason):
        advice = "Check the login's settings in --kafka-config."
    elif not re.search("disconnected|reset|Handshake|SSL", reason):
        advice = "Check that it is running, and --brokers or $BBSTREAM_BROKERS."
    elif settings.sasl:
        # kafka-python drops a refusal that arrives together with the broker's hang-up.
        advice = "Authentication may have failed: check the user and password in --kafka-config."
    else:
        advice = "Check that --kafka-config has the TLS and SASL settings that the broker needs."
    return BbstreamError(
        f"Can't reach Kafka at {settings.brokers} over {settings.protocol} ({reason}). {advice}"
    )


class _Causes(logging.Handler):
    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.seen: list[Exception] = []

    def emit(self, record: logging.LogRecord) -> None:
        self.seen += [value for value in record.args or () if isinstance(value, Exception)]


@contextlib.contextmanager
def logged_causes() -> Iterator[list[Exception]]:
    """Collect the errors that kafka-python logs, as a failed connection raises only a timeout."""
    handler = _Causes()
    logger = logging.getLogger("kafka.net")
    logger.addHandler(handler)
    try:
        yield handler.seen
    finally:
        logger.removeHandler(handler)
