"""The `bbstream` command."""

from bbstream.cli.app import main

__all__ = ["main"]
