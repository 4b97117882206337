"""Completion: lists the words that can be typed at the cursor."""

from collections.abc import Iterator

from lsprotocol import types

from bbstream.editor.context import Context, context_at, names_after
from bbstream.editor.document import Document
from bbstream.editor.terms import Term
from bbstream.lang.reader import review
from bbstream.lang.syntax import accepted_after
from bbstream.lang.syntax_errors import ALERT_CLAUSES, BY_FIRST_WORD, keywords_among
from bbstream.spec.model import Spec

_IN_TESTS = ("given", "expect")


def completions(document: Document, offset: int) -> Iterator[types.CompletionItem]:
    # Insert a letter at the cursor, so that there is always a word there, inside a statement.
    typed = review(f"{document.source[:offset]}x{document.source[offset:]}")
    context = context_at(typed, offset)
    if context is None or not _is_name(context):
        return
    start, end = context.token.start_pos or 0, (context.token.end_pos or 0) - 1
    rest, word = document.source[end:].lstrip(" \t"), document.range(start, end)
    seen = {str(context.token)}
    for term in _terms(context, typed.spec):
        if term.name not in seen:
            seen.add(term.name)
            suffix = "" if rest.startswith(term.suffix.strip()) else term.suffix
            yield types.CompletionItem(
                term.name,
                kind=term.kind,
                detail=term.usage or None,
                documentation=term.meaning or None,
                sort_text=f"{len(seen):05}",
                filter_text=term.name if context.token[0] == "`" else term.name.strip("`"),
                text_edit=types.TextEdit(word, term.name + suffix),
            )


def _is_name(context: Context) -> bool:
    """Whether a name is being typed. A letter straight after a number is a duration's unit."""
    last = context.before[-1] if context.before else None
    if last and last.type == "NUMBER" and last.end_pos == context.token.start_pos:
        return False
    return context.token.type in ("WORD", "BACKTICKED", "METADATA") or context.token.isalpha()


def _terms(context: Context, spec: Spec) -> Iterator[Term]:
    if context.before:
        yield from names_after(context.before, spec)
        yield from _keywords(accepted_after(context.before))
        return
    if context.earlier:
        yield from _keywords(accepted_after(context.earlier[-1]) & {*ALERT_CLAUSES})
    marks = [words[0].type for words in context.earlier if words[0].type in ("TEST", "RBRACE")]
    is_in_test = marks[-1:] == ["TEST"]
    for word, info in BY_FIRST_WORD.items():
        if (word in _IN_TESTS) == is_in_test:
            yield Term(info.keyword, types.CompletionItemKind.Keyword, info.summary, info.example)


def _keywords(accepted: set[str]) -> Iterator[Term]:
    return (Term(word, types.CompletionItemKind.Keyword) for word in keywords_among(accepted))
