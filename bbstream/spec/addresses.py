"""Addresses, which say where events come from or messages go, and the table of their kinds."""

import re
from dataclasses import dataclass
from typing import NamedTuple


class AddressKind(NamedTuple):
    noun: str
    is_path: bool = False  # whether such an address holds paths, relative to the spec's folder
    is_receiver: bool = False  # whether the address is a secret URL, sent alerts after commits
    is_stream: bool = False  # whether the source is endless, timestamps records, and takes --since


ADDRESS_KINDS = {
    "file": AddressKind("file", is_path=True),
    "kafka": AddressKind("Kafka topic", is_stream=True),
    "prometheus": AddressKind("Prometheus", is_stream=True),
    "alertmanager": AddressKind("Alertmanager", is_receiver=True),
    "webhook": AddressKind("webhook", is_receiver=True),
}


@dataclass(frozen=True)
class Address:
    """Topics, paths and globs, or URLs. The file `-` is a standard stream.

    For Prometheus, the first name is its URL and the others are series selectors.
    """

    kind: str
    names: tuple[str, ...]

    @property
    def traits(self) -> AddressKind:
        return ADDRESS_KINDS[self.kind]

    @property
    def shown(self) -> tuple[str, ...]:
        """The names, safe to show in a message: Prometheus's URL loses its login and its query."""
        if self.kind != "prometheus":
            return self.names
        url, *selectors = self.names
        scheme = found[0] if (found := re.match(r"\s*(\$\{\w+:-)?\w+://", url)) else ""
        rest = url.removeprefix(scheme)
        if re.search(r"(?s)\?.*@", rest):  # With ? before @, any part may be secret, so hide all.
            return f"{scheme}…", *selectors
        return scheme + re.sub(r"(?s).*@|\?.*", "", rest), *selectors

    @property
    def topics(self) -> tuple[str, ...]:
        return self.names if self.kind == "kafka" else ()
