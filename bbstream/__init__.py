"""Exact Bayesian rate estimates from streams of 0/1 events."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from bbstream.api import Evaluator
    from bbstream.errors import BbstreamError
    from bbstream.lang import SpecError, load, parse
    from bbstream.spec.model import Spec

__all__ = ["BbstreamError", "Evaluator", "Spec", "SpecError", "load", "parse"]

# Imported on first use, so that `bbstream check` and the pytest plugin start quickly.
_HOMES = {
    "BbstreamError": "errors",
    "Evaluator": "api",
    "Spec": "spec.model",
    "SpecError": "lang",
    "load": "lang",
    "parse": "lang",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'bbstream' has no attribute {name!r}")
    return getattr(import_module(f"bbstream.{_HOMES[name]}"), name)
