"""Speaks the Language Server Protocol on standard input and output."""

import asyncio
from importlib.metadata import version

from lsprotocol import types
from pygls.lsp.server import LanguageServer

from bbstream.editor.colours import LEGEND, colours
from bbstream.editor.completion import completions
from bbstream.editor.document import Document
from bbstream.editor.hover import hover
from bbstream.editor.problems import diagnostics, quick_fixes
from bbstream.lang.diagnostics import Replacement
from bbstream.lang.formatter import format_spec

_PAUSE = 0.1  # seconds with no keystroke before a check, so that slow checks don't pile up
_TRIGGERS = types.CompletionOptions(trigger_characters=[".", "(", "$"])
_ACTIONS = types.CodeActionOptions([types.CodeActionKind.QuickFix])


class _Server(LanguageServer):
    def __init__(self) -> None:
        # Ask for the whole text at each change. pygls splits lines differently from editors, so it
        # would misplace a partial edit.
        super().__init__("bbstream", version("bbstream"), types.TextDocumentSyncKind.Full)
        self.documents: dict[str, Document] = {}
        self._checks: dict[str, asyncio.TimerHandle] = {}

    def update(self, uri: str, pause: float) -> None:
        self.forget(uri)
        held = self.workspace.get_text_document(uri)
        self.documents[uri] = Document(held.source, self.workspace.position_codec)
        loop = asyncio.get_running_loop()
        self._checks[uri] = loop.call_later(pause, self._check, uri, held.version)

    def forget(self, uri: str) -> None:
        if self.documents.pop(uri, None):
            self._checks.pop(uri).cancel()

    def _check(self, uri: str, text_version: int | None) -> None:
        found = diagnostics(self.documents[uri])
        self.text_document_publish_diagnostics(
            types.PublishDiagnosticsParams(uri, found, text_version)
        )


server = _Server()


@server.feature(types.TEXT_DOCUMENT_DID_OPEN)
def _opened(ls: _Server, params: types.DidOpenTextDocumentParams) -> None:
    ls.update(params.text_document.uri, 0)


@server.feature(types.TEXT_DOCUMENT_DID_CHANGE)
def _changed(ls: _Server, params: types.DidChangeTextDocumentParams) -> None:
    ls.update(params.text_document.uri, _PAUSE)


@server.feature(types.TEXT_DOCUMENT_DID_CLOSE)
def _closed(ls: _Server, params: types.DidCloseTextDocumentParams) -> None:
    uri = params.text_document.uri
    ls.forget(uri)
    ls.text_document_publish_diagnostics(types.PublishDiagnosticsParams(uri, []))


@server.feature(types.TEXT_DOCUMENT_HOVER)
async def _hover(ls: _Server, params: types.HoverParams) -> types.Hover | None:
    if not (document := ls.documents.get(params.text_document.uri)):
        return None
    able, markup = ls.client_capabilities.text_document, types.MarkupKind
    shown = (able.hover.content_format if able and able.hover else None) or ()
    kind = markup.Markdown if markup.Markdown in shown else markup.PlainText
    # The first hover waits for SciPy to load, so use a thread to keep typing responsive.
    return await asyncio.to_thread(hover, document, document.offset(params.position), kind)


@server.feature(types.TEXT_DOCUMENT_COMPLETION, _TRIGGERS)
def _complete(ls: _Server, params: types.CompletionParams) -> list[types.CompletionItem]:
    document = ls.documents.get(params.text_document.uri)
    return list(completions(document, document.offset(params.position))) if document else []


@server.feature(types.TEXT_DOCUMENT_CODE_ACTION, _ACTIONS)
def _fix(ls: _Server, params: types.CodeActionParams) -> list[types.CodeAction]:
    uri, only = params.text_document.uri, params.context.only
    document = ls.documents.get(uri)
    if not document or (only and types.CodeActionKind.QuickFix not in only):
        return []
    return list(quick_fixes(document, uri, params.range))


@server.feature(types.TEXT_DOCUMENT_FORMATTING)
def _format(ls: _Server, params: types.DocumentFormattingParams) -> list[types.TextEdit]:
    document = ls.documents.get(params.text_document.uri)
    if not document or document.review.has_errors:
        return []
    source, tidy = document.source, format_spec(document.source)
    return [] if tidy == source else [document.edit(Replacement(0, len(source), tidy))]


@server.feature(types.TEXT_DOCUMENT_SEMANTIC_TOKENS_FULL, LEGEND)
def _colour(ls: _Server, params: types.SemanticTokensParams) -> types.SemanticTokens | None:
    document = ls.documents.get(params.text_document.uri)
    return colours(document) if document else None
