"""Runs a spec's `test` blocks on the engine that `run` uses. No address is ever opened."""

from bbstream.spec_tests.runner import Failure, run_test

__all__ = ["Failure", "run_test"]
