"""`bbstream lsp`."""

from importlib.util import find_spec

import click

from bbstream.errors import UsageError

_EXAMPLES = """\b
Examples:
  bbstream lsp
  bbstream lsp --stdio
"""


@click.command("lsp", short_help="Run the language server, for an editor.", epilog=_EXAMPLES)
@click.option("--stdio", is_flag=True, expose_value=False, help="The default. Editors pass it.")
def command() -> None:
    """Give an editor errors, fixes, completion, hover text and formatting.

    An editor starts this itself, and speaks the Language Server Protocol to it over standard input
    and output.
    """
    if find_spec("pygls") is None:
        raise UsageError("The language server needs an extra: pip install 'bbstream[lsp]'")
    from bbstream.editor.server import server

    server.start_io()
