"""Failures that are the user's to fix. The command prints their message, never a traceback."""


class BbstreamError(Exception):
    """A run cannot go on. The message gives the cause and, where there is one, the way out."""

    exit_status = 1


class UsageError(BbstreamError):
    """The spec or the command line is wrong."""

    exit_status = 2


class GateClosed(BbstreamError):
    """Not shown to be safe."""

    exit_status = 3


class Aborted(BbstreamError):
    """Shown to be worse."""

    exit_status = 4
