"""The properties file that users already have for Java or librdkafka clients.

No message here quotes a value that may be a secret.
"""

import os
import re
from pathlib import Path

import javaproperties

from bbstream.errors import UsageError
from bbstream.spec.variables import VARIABLE, expand
from bbstream.text import either

# Only librdkafka has these settings, and its files have no escapes.
_LITERAL_LINE = re.compile(
    r"^[ \t]*sasl\.(?:username|password|oauthbearer\.client\.(?:id|secret))[ \t]*=.*", re.M
)
_PLACEHOLDER = re.compile(rf"{VARIABLE.pattern}|\$\{{(?P<provider>\w+):(?P<place>[^{{}}]*)\}}")
_JAAS_OPTION = re.compile(r"""([\w.]+)\s*=\s*(?:(["'])((?:\\.|(?!\2).)*)\2|([^\s;]+))""")
_SETTING_NAME = re.compile(r"[a-z0-9_]+([.-][a-z0-9_]+)+|acks|retries|debug")


class Properties:
    """Values are taken out as they are used, so what remains is what we don't honour."""

    def __init__(self, path: Path | None) -> None:
        found = _load(path) if path else {}
        self._remaining = {k: v for k, v in found.items() if not k.startswith("config.providers")}

    def take(self, *spellings: str) -> str | None:
        values = [self._remaining.pop(name) for name in spellings if name in self._remaining]
        return _resolved(values[0].strip()) if values else None

    def choose(self, choices: tuple[str, ...], *spellings: str) -> str | None:
        value = self.take(*spellings)
        if value is not None and value.upper() not in choices:
            raise UsageError(f"{spellings[0]}={value} is not supported. Use {either(choices)}.")
        return value and value.upper()

    def take_jaas(self) -> tuple[str, dict[str, str]]:
        """Return the name of the login module in `sasl.jaas.config`, and its options."""
        jaas = self._remaining.pop("sasl.jaas.config", "")
        # Variables are expanded after parsing, so that a quote in a secret stays part of it.
        options = {name: _resolved(value) for name, value in _jaas_options(jaas).items()}
        jaas = _resolved(jaas)
        return next(iter(jaas.split()), ""), options or _jaas_options(jaas)

    def unused(self) -> list[str]:
        # A stray line may be part of a secret, so only what looks like a name is shown.
        names = (n if _SETTING_NAME.fullmatch(n) else "a stray line" for n in self._remaining)
        return list(dict.fromkeys(names))


def _load(path: Path) -> dict[str, str]:
    text = path.read_text(encoding="utf-8-sig", errors="replace")
    try:
        return javaproperties.loads(_LITERAL_LINE.sub(_with_escapes, text))
    except javaproperties.InvalidUEscapeError:
        raise UsageError(r"write a backslash before the letter u as \\") from None


def _with_escapes(line: re.Match[str]) -> str:
    """Double a line's backslashes, unless all are doubled already, as in a file made for Java."""
    return line[0].replace("\\", "\\\\") if "\\" in line[0].replace("\\\\", "") else line[0]


def _jaas_options(jaas: str) -> dict[str, str]:
    return {
        name: bare or re.sub(r"\\(.)", r"\1", quoted)
        for name, _, quoted, bare in _JAAS_OPTION.findall(jaas)
    }


def _resolved(value: str) -> str:
    return _PLACEHOLDER.sub(_lookup, value)


def _lookup(match: re.Match[str]) -> str:
    """Resolve `${VAR}`, or a placeholder for one of Kafka's own config providers."""
    provider, (path, _, name) = match["provider"], (match["place"] or "").rpartition(":")
    if provider is None:
        return expand(match[0], os.environ)
    if provider == "env":
        return expand(f"${{{name}}}", os.environ)
    if provider in ("dir", "directory") and path:
        return Path(path, name).read_text(encoding="utf-8")
    if provider != "file" or not path:
        known = "${env:NAME}, ${file:PATH:KEY} or ${dir:PATH:FILE}"
        raise UsageError(f"${{{provider}:…}} can't be read. Write {known}.")
    if name not in (found := _load(Path(path))):
        raise UsageError(f"{path} has no setting {name}.")
    return found[name]
