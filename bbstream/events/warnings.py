"""Doubts about how an input was read, which are worth saying once."""

import logging

logger = logging.getLogger(__name__)


class Warnings:
    def __init__(self) -> None:
        self.said: dict[str, None] = {}  # in order

    def add(self, message: str) -> None:
        if message not in self.said:
            self.said[message] = None
            logger.warning("%s", message)
