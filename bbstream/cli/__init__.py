"""The `bbstream` command, with a module for each subcommand.

NumPy, Polars and the engine are slow to import. So each subcommand imports them inside its
function, and neither --help nor a spec's errors wait for them.
"""

from bbstream.cli.app import main

__all__ = ["main"]
