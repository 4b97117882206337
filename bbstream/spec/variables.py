"""Expands `${VAR}` and `${VAR:-default}` in a spec's strings, and `${key.FIELD}` in annotations."""

import os
import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import fields, is_dataclass, replace
from functools import partial
from typing import Any

from bbstream.errors import UsageError
from bbstream.spec.addresses import Address
from bbstream.spec.conditions import AlertState, Field
from bbstream.spec.model import STATEMENTS, Alert, NamedOutcome, Reported, Spec

VARIABLE = re.compile(r"\$\{([A-Za-z_][A-Za-z0-9_]*)(?::-([^{}]*))?\}")
KEY_VARIABLE = re.compile(r"\$\{key\.([^{}]+)\}")


def expand(text: str, environ: Mapping[str, str] = os.environ) -> str:
    """Expand environment variables. As in a shell, `:-default` replaces an empty or unset one."""

    def value(match: re.Match[str]) -> str:
        name, default = match.groups()
        if default is not None:
            return environ.get(name) or default
        if name not in environ:
            raise UsageError(
                f"The environment variable {name} is not set. "
                f"Set it, or give it a default: ${{{name}:-default}}"
            )
        return environ[name]

    return VARIABLE.sub(value, text)


def field_text(text: str, environ: Mapping[str, str] = os.environ) -> str:
    """Expand a string and put it in Unicode's form NFC, which the text of events is in."""
    return unicodedata.normalize("NFC", expand(text, environ))


def bind(spec: Spec, environ: Mapping[str, str] = os.environ) -> Spec:
    """Expand the variables in a spec's strings, but not in names. Addresses expand when opened."""
    used = dict(spec.variables)
    names = (name for name in STATEMENTS if name != "name")
    parts = {name: _expanded(getattr(spec, name), environ, used) for name in names}
    return replace(spec, **parts, variables=tuple(sorted(used.items())))


def _expanded(part: Any, environ: Mapping[str, str], used: dict[str, str]) -> Any:
    match part:
        case str():
            used |= {name: environ[name] for name, _ in VARIABLE.findall(part) if name in environ}
            return field_text(part, environ)
        case tuple():
            return tuple(_expanded(item, environ, used) for item in part)
        case Field() | AlertState() | Reported() | Address():
            return part
        case NamedOutcome():
            return replace(part, rules=_expanded(part.rules, environ, used))
        case Alert():
            names = ("condition", "until", "labels", "annotations")
            return replace(part, **{n: _expanded(getattr(part, n), environ, used) for n in names})
    if is_dataclass(part) and not isinstance(part, type):
        values = {field.name: getattr(part, field.name) for field in fields(part)}
        return replace(part, **{name: _expanded(v, environ, used) for name, v in values.items()})
    return part


def fill_key(text: str, spec: Spec, keys: Sequence[Sequence[str | None]]) -> list[str]:
    """An annotation for each key, with `${key.FIELD}` replaced by that field's value.

    Variables inside a field's value are not expanded. `${key.X}` stays if X is not a key field.
    """
    indexes = {name: index for index, name in enumerate(spec.key_names)}

    def value(key: Sequence[str | None], match: re.Match[str]) -> str:
        found = key[indexes[match[1]]] if match[1] in indexes else match[0]
        return "null" if found is None else found

    if not KEY_VARIABLE.search(text):
        return [text] * len(keys)
    return [KEY_VARIABLE.sub(partial(value, key), text) for key in keys]
