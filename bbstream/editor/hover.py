"""Hover text: what the word under the cursor means, and what `explain` says of its statement."""

import re
from collections.abc import Iterable
from dataclasses import replace

from lsprotocol import types

from bbstream.editor import terms
from bbstream.editor.context import Context, context_at, names_after
from bbstream.editor.document import Document
from bbstream.editor.terms import Term
from bbstream.errors import BbstreamError
from bbstream.lang.alerts import read_alert
from bbstream.lang.diagnostics import Mistake, offsets
from bbstream.lang.priors import read_prior
from bbstream.lang.reader import Review
from bbstream.lang.syntax import Statement, is_keyword
from bbstream.lang.syntax_errors import BY_FIRST_WORD
from bbstream.spec.model import Spec
from bbstream.text import printable, printable_lines, wrapped

_WIDTH = 72


def hover(document: Document, offset: int, kind: types.MarkupKind) -> types.Hover | None:
    review = document.review
    # The cursor may be just after a word's last letter.
    context = context_at(review, offset) or context_at(review, offset - 1)
    if context is None:
        return None
    name, keyword = _name(context, review.spec), context.statement.words[0]
    statement = BY_FIRST_WORD.get(keyword.lower()) if is_keyword(context.token) else None
    # On a measure in an alert, describe the measure rather than the whole alert.
    is_measure = name and keyword.type == "ALERT" and context.token.type != "BUILTIN"
    facts = [] if is_measure else _facts(context.statement, review)
    block = _fenced if kind is types.MarkupKind.Markdown else _plain
    parts = [block(name.usage or name.name, "bbstream"), name.meaning] if name else []
    if statement:
        parts.append(statement.summary)
    if facts:
        parts.append(block("\n".join(facts), "text"))
    elif statement:
        parts += ["For example:", block(statement.example, "bbstream")]
    if not parts:
        return None
    word = document.range(*offsets(context.token))
    return types.Hover(types.MarkupContent(kind, "\n\n".join(parts)), word)


def _name(context: Context, spec: Spec) -> Term | None:
    token, before, after = context.token, context.before, context.after
    if token.type == "BUILTIN":
        words = (before[-1], token) if before[-1].type == "BUILTIN" else (token, *after[:1])
        return _find(" ".join(words), terms.builtins())
    if not before or token.type not in ("WORD", "BACKTICKED", "METADATA"):
        return None
    if token.lower() == "p" and len(after) > 1 and after[0] == "(":
        return _find(after[1], terms.tails())
    if (before[0].type, before[-1].type) == ("REPORT", "AS"):
        return _find(token, terms.reported(spec))
    names = list(names_after(before, spec))
    if names and before[0].type in ("ALERT", "REQUIRE", "EXPECT"):
        # Add all measures, since completion's list omits some valid forms, like `predictive[0]`.
        names += [*terms.reported(spec), *terms.measures()]
    return _find(token, names) or _find(re.split(r"[.\[]", token)[0], names)


def _find(word: str, among: Iterable[Term]) -> Term | None:
    word = word.strip("`")
    found = [t for t in among if t.meaning and t.name.strip("`").lower() == word.lower()]
    return min(found, key=lambda term: term.name.strip("`") != word, default=None)


def _facts(statement: Statement, review: Review) -> list[str]:
    if statement.words[0].type not in ("PRIOR", "OBJECTIVE", "ALERT"):
        return []
    try:
        sentences = list(_explained(statement, review.spec))
    except Mistake:
        return []  # a diagnostic already shows the mistake
    except BbstreamError as error:
        sentences = [str(error)]
    if sentences and review.has_errors:
        sentences.append("This leaves out the lines that have errors.")
    return [line for each in sentences for line in wrapped(printable(each), _WIDTH, "", "  ")]


def _explained(statement: Statement, spec: Spec) -> Iterable[str]:
    # These modules load SciPy, so they are imported only when they are needed.
    from bbstream.explanation.alerts import describe_alert
    from bbstream.explanation.sections import describe_objectives, describe_priors

    match statement.kind:
        case "prior" | "priors_for":
            prior = read_prior(statement.tree.children[0], spec)
            return describe_priors(replace(spec, prior=prior, priors_for=()))
        case "objective" | "objectives_for" if spec.objective:
            return describe_objectives(spec)
        case "alert" if spec.prior.components:
            alert = read_alert(statement.tree, spec)
            # `spec` omits an alert with a duplicate name, so add it for `spec.spans` to cover it.
            return describe_alert(replace(spec, alerts=(*spec.alerts, alert)), alert)
    return ()


def _fenced(text: str, language: str) -> str:
    """Put text in a code fence that it can't close, so that users' text never becomes markup."""
    fence = "`" * (1 + max(map(len, ["``", *re.findall("`+", text)])))
    return f"{fence}{language}\n{_plain(text, language)}\n{fence}"


def _plain(text: str, _language: str) -> str:
    return printable_lines(text)
