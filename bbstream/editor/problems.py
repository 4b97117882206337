"""Sends errors and warnings to the editor, and offers their hints as quick fixes."""

from collections.abc import Iterator

from lsprotocol import types

from bbstream.editor.document import Document
from bbstream.lang.diagnostics import Diagnostic, Replacement
from bbstream.lang.syntax_errors import BY_FIRST_WORD
from bbstream.text import printable

_ORDER = {word: rank for rank, word in enumerate(BY_FIRST_WORD)}


def diagnostics(document: Document) -> list[types.Diagnostic]:
    return [_diagnostic(document, each) for each in document.review.diagnostics]


def quick_fixes(document: Document, uri: str, lines: types.Range) -> Iterator[types.CodeAction]:
    """Offer the fixes for every problem on these lines, wherever on them the cursor is."""
    for found in document.review.diagnostics:
        if lines.start.line <= found.line - 1 <= lines.end.line:
            for fix in found.fixes:
                added = [_addition(document, fix.statement)] if fix.statement else []
                edits = [document.edit(each) for each in (*fix.replacements, *added)]
                yield types.CodeAction(
                    printable(fix.title),
                    types.CodeActionKind.QuickFix,
                    [_diagnostic(document, found)],
                    edit=types.WorkspaceEdit({uri: edits}),
                )


def _diagnostic(document: Document, found: Diagnostic) -> types.Diagnostic:
    start, severity = document.offset_of(found.line, found.column), types.DiagnosticSeverity
    return types.Diagnostic(
        document.range(start, start + found.length),
        f"{printable(found.message)}\nhint: {printable(found.hint)}",
        severity.Warning if found.is_warning else severity.Error,
        source="bbstream",
    )


def _addition(document: Document, line: str) -> Replacement:
    """Insert a statement after those that usually come before it, and so never inside a test."""
    rank = _ORDER[line.split()[0]]
    statements = [each for each in document.review.statements if each.words]
    earlier = [s for s in statements if _ORDER.get(s.words[0].lower(), len(_ORDER)) <= rank]
    if earlier:
        end = earlier[-1].tokens[-1].end_pos or 0
        return Replacement(end, end, f"\n{line}")
    if statements:
        start = statements[0].words[0].start_pos or 0
        return Replacement(start, start, f"{line}\n")
    end, is_mid_line = len(document.source), bool(document.source.rpartition("\n")[2])
    return Replacement(end, end, "\n" * is_mid_line + f"{line}\n")
