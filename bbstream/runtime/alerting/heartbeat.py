"""`--heartbeat`: calls a dead man's switch, which raises the alarm when the calls stop."""

import logging
import math
import threading
from collections.abc import Callable

from bbstream.clock import SYSTEM_CLOCK, Clock
from bbstream.runtime.alerting import http
from bbstream.spec.variables import expand

logger = logging.getLogger(__name__)

_BEAT_SECONDS = 60
_RETRY_SECONDS = 10


class Heartbeat:
    """Calls the URL once a minute for as long as `is_healthy`, until it is closed."""

    def __init__(
        self, url: str, is_healthy: Callable[[], bool], clock: Clock = SYSTEM_CLOCK
    ) -> None:
        self._url = expand(url)
        http.check_url(self._url, "--heartbeat")
        self._is_healthy = is_healthy
        self._clock = clock
        self._due_at = -math.inf
        self._fault: str | None = None
        self._closed = threading.Event()

    def start(self) -> None:
        threading.Thread(target=self._run, daemon=True).start()

    def close(self) -> None:
        self._closed.set()

    def step(self) -> None:
        now = self._clock.monotonic()
        if now < self._due_at or not self._is_healthy():
            return
        fault = http.request("GET", self._url).fault
        if fault and fault != self._fault:
            logger.warning("Can't call the heartbeat's URL: %s. Trying again.", fault)
        self._fault = fault
        self._due_at = now + (_RETRY_SECONDS if fault else _BEAT_SECONDS)

    def _run(self) -> None:
        while not self._closed.wait(0.5):
            self.step()
