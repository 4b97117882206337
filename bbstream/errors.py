"""Failures that are the user's to fix. The command prints their message, never a traceback."""


class BbstreamError(Exception):
    """A run cannot go on. The message gives the cause and, where there is one, the way out."""

    exit_status = 1


class UsageError(BbstreamError):
    """The spec or the command line is wrong."""

    exit_status = 2
