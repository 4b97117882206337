"""Syntax colouring by the parser, which can tell the keyword `time` from a field named `time`."""

from lsprotocol import types

from bbstream.editor.document import Document
from bbstream.lang.diagnostics import offsets
from bbstream.lang.syntax import is_keyword

_KINDS = {
    "BUILTIN": "keyword",
    "COMMENT": "comment",
    "STRING": "string",
    "NUMBER": "number",
    "DURATION": "number",
    "ORDER": "operator",
    "EQUALITY": "operator",
}
_TYPES = list(dict.fromkeys(_KINDS.values()))
LEGEND = types.SemanticTokensLegend(_TYPES, [])


def colours(document: Document) -> types.SemanticTokens:
    """Encode each token as LSP's five numbers, with its position relative to the token before."""
    data: list[int] = []
    last = types.Position(0, 0)
    for token in (token for each in document.review.statements for token in each.tokens):
        if kind := "keyword" if is_keyword(token) else _KINDS.get(token.type):
            start, end = map(document.position, offsets(token))
            lines = start.line - last.line
            gap = start.character - (0 if lines else last.character)
            data += [lines, gap, end.character - start.character, _TYPES.index(kind), 0]
            last = start
    return types.SemanticTokens(data)
