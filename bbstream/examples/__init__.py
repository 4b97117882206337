"""Runs a spec's `test` blocks on the engine that `run` uses. No address is ever opened."""

from bbstream.examples.runner import Failure, run_example

__all__ = ["Failure", "run_example"]
