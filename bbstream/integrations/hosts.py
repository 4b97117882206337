"""Refuses or warns of the features that neither Spark nor Quix Streams supports."""

import logging

from bbstream.errors import UsageError
from bbstream.runtime.io.endpoints import ALERTS, Endpoints
from bbstream.spec.addresses import Address
from bbstream.spec.model import Spec

logger = logging.getLogger(__name__)


def check_source(source: Address | None, host: str) -> None:
    if source and source.kind == "prometheus":
        raise UsageError(
            f"{host} can't run a spec that reads `from prometheus`. Prometheus has already summed "
            "the events, so one process is enough: use `bbstream run` with the local engine."
        )


def check_plain_alerts(endpoints: Endpoints, host: str) -> None:
    if endpoints.receivers or f"{ALERTS} 2" in endpoints.outputs:
        raise UsageError(
            f"{host} sends alerts to one topic or file. Alertmanager, webhooks and a second "
            "`alerts to` need `bbstream run` or `serve`."
        )


def warn_of_blame(spec: Spec, host: str) -> None:
    """Only warn that `blame` is ignored, since it changes no count and no alert."""
    if spec.blame:
        logger.warning(
            "%s ignores `blame`, so alerts name no slice. To find one, use `bbstream blame`.", host
        )
