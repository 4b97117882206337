"""A real client, and one server process for all of these."""

import os
import sys
from itertools import count

import pytest
import pytest_lsp
from click.testing import CliRunner
from lsprotocol import types
from pytest_lsp import ClientServerConfig, LanguageClient, client_capabilities

from bbstream.cli import main
from bbstream.editor.colours import LEGEND
from tests.editor.support import MODEL, covered, edited

SECRET = "hunter2"
COMMAND = [sys.executable, "-c", "from bbstream.cli import main; main()", "lsp", "--stdio"]
NUMBERS = count()

in_loop = pytest.mark.asyncio(loop_scope="module")


@pytest_lsp.fixture(
    scope="module", config=ClientServerConfig(COMMAND, server_env={**os.environ, "TOKEN": SECRET})
)
async def client(editor: LanguageClient):
    capabilities = client_capabilities("neovim@v0.11.0")
    result = await editor.initialize_session(types.InitializeParams(capabilities))
    assert result.capabilities.position_encoding == "utf-8"
    yield
    await editor.shutdown_session()


async def published(client, spec):
    await client.wait_for_notification(types.TEXT_DOCUMENT_PUBLISH_DIAGNOSTICS)
    return list(client.diagnostics[spec.uri])


async def opened(client, text):
    uri = f"untitled:{next(NUMBERS)}.bbs"
    item = types.TextDocumentItem(uri, "bbstream", 1, text)
    client.text_document_did_open(types.DidOpenTextDocumentParams(item))
    spec = types.TextDocumentIdentifier(uri)
    return spec, await published(client, spec)


async def changed(client, spec, text):
    change = types.TextDocumentContentChangeWholeDocument(text)
    version = types.VersionedTextDocumentIdentifier(version=2, uri=spec.uri)
    client.text_document_did_change(types.DidChangeTextDocumentParams(version, [change]))
    return await published(client, spec)


@in_loop
async def test_an_error_is_fixed_and_then_a_warning_shows(client):
    text = "\ufeffby 都市; report meen\r\nprior uniform\r\n\talert `😀` when n < 0\r\n"
    spec, (error,) = await opened(client, text)
    assert error.severity == types.DiagnosticSeverity.Error
    assert covered(text, error.range, "utf-8") == "meen"

    asked = types.CodeActionParams(spec, error.range, types.CodeActionContext([error]))
    (action,) = await client.text_document_code_action_async(asked)
    text = edited(text, action.edit.changes[spec.uri], "utf-8")
    (warning,) = await changed(client, spec, text)
    assert warning.severity == types.DiagnosticSeverity.Warning
    assert covered(text, warning.range, "utf-8") == "0"

    client.text_document_did_close(types.DidCloseTextDocumentParams(spec))
    assert await published(client, spec) == []
    assert not await client.text_document_code_action_async(asked)


@in_loop
async def test_completion_in_a_half_typed_spec(client):
    spec, _ = await opened(client, "report se as 幅\nalert 低 when ")
    asked = types.CompletionParams(spec, types.Position(1, 15))
    assert {"幅", "n", "P"} <= {i.label for i in await client.text_document_completion_async(asked)}


@in_loop
async def test_no_secret_is_shown(client):
    text = (
        'alert low when mean < 10% labels token="${TOKEN}"\n'
        f'alerts to webhook "https://example.com/a" "https://example.com/{SECRET}"\n{MODEL}'
    )
    spec, (error,) = await opened(client, text)
    found = await client.text_document_hover_async(types.HoverParams(spec, types.Position(0, 0)))
    assert found.contents.kind == types.MarkupKind.Markdown
    assert "9 straight failures" in found.contents.value
    assert "${TOKEN}" in found.contents.value
    assert SECRET not in found.contents.value + error.message


@in_loop
@pytest.mark.parametrize(
    ("text", "tidy"),
    [
        ("PRIOR  uniform;report mean # 😀\r\n", "prior uniform\r\nreport mean  # 😀\r\n"),
        (MODEL, None),
        ("PRIOR  uniform;report", None),
    ],
)
async def test_formatting(client, text, tidy):
    spec, _ = await opened(client, text)
    asked = types.DocumentFormattingParams(spec, types.FormattingOptions(2, True))
    edits = await client.text_document_formatting_async(asked)
    assert (edited(text, edits, "utf-8") if edits else None) == tidy


@in_loop
async def test_a_field_named_like_a_keyword_is_not_coloured_as_one(client):
    spec, _ = await opened(client, 'time time format "é"\n  window 5m # a')
    found = await client.text_document_semantic_tokens_full_async(types.SemanticTokensParams(spec))
    tokens = [found.data[start : start + 4] for start in range(0, len(found.data), 5)]
    assert [(*place, LEGEND.token_types[kind]) for *place, kind in tokens] == [
        (0, 0, 4, "keyword"),
        (0, 10, 6, "keyword"),
        (0, 7, 4, "string"),
        (1, 2, 6, "keyword"),
        (0, 7, 2, "number"),
        (0, 3, 3, "comment"),
    ]


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "pygls", None)
    result = CliRunner().invoke(main, ["lsp"])
    assert result.exit_code == 2
    assert "pip install 'bbstream[lsp]'" in result.stderr
