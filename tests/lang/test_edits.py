from dataclasses import dataclass

import pytest

from bbstream.errors import UsageError
from bbstream.lang import parse
from bbstream.spec import revision
from bbstream.spec.edits import Edit, classify_edit
from bbstream.spec.statements import EditKind
from bbstream.spec.variables import bind, expand

OLD = "prior uniform; report mean; report se; where flag == 1; by a, b"


@pytest.mark.parametrize(
    ("new", "kind", "statements"),
    [
        ("by a, b; report se, mean; where flag == 1.0; prior Beta(1, 1)", EditKind.NONE, ()),
        (OLD.replace("uniform", "jeffreys") + "; emit at end", EditKind.LIVE, ("prior", "emit")),
        (OLD + "; alert low when mean < 0.5", EditKind.LIVE, ("alert",)),
        (OLD + '; report map; rejects to file "r"', EditKind.RESTART, ("rejects to",)),
        (OLD.replace("== 1", "== true"), EditKind.RECOUNT, ("where",)),
        (OLD.replace("a, b", "b, a") + "; decay halflife 1h", EditKind.RECOUNT, ("by", "decay")),
        (OLD + "; name other; success ok", EditKind.NEW_PIPELINE, ("name",)),
    ],
)
def test_an_edit_is_as_drastic_as_its_worst_change(new, kind, statements):
    edit = classify_edit(parse(OLD), parse(new))
    assert edit == Edit(kind, statements)
    assert all(f"`{statement}`" in str(edit) for statement in statements)
    assert (parse(OLD).revision == parse(new).revision) == (kind is EditKind.NONE)


def test_variables_expand_once_and_default_as_in_a_shell():
    environ = {"A": "${B}", "EMPTY": ""}
    assert expand("${A} ${B:-b} ${EMPTY:-e} [${EMPTY}] $A", environ) == "${B} b e [] $A"
    with pytest.raises(UsageError, match="B is not set"):
        expand("${B}", environ)


def test_binding_expands_only_what_evaluation_needs():
    template = (
        'prior uniform; report mean; from kafka "${TOPIC}"; by `${X}`; where not r in ("%s")\n'
        'compare v baseline "%s"; alert a when v like "%s*"'
    )
    spec = parse(template % ("${REGION}", "${OLD:-v1}", "${REGION}"))
    bound = bind(spec, {"REGION": "eu", "SECRET": "x"})
    assert classify_edit(bound, parse(template % ("eu", "v1", "eu"))).kind is EditKind.NONE
    assert (bound.revision, bound.variables) == (spec.revision, (("REGION", "eu"),))
    assert bind(spec, dict(bound.variables)) == bound


def test_a_field_added_to_a_released_type_counts_only_once_it_is_used(monkeypatch):
    @dataclass
    class Renamed:
        length: int
        origin: int = 0

    monkeypatch.setitem(revision._WORDS, Renamed, "Window size offset?")
    assert revision.canonical(Renamed(5)) == "Window(size=5)"
    assert revision.canonical(Renamed(5, 1)) == "Window(size=5, offset=1)"
    monkeypatch.setitem(revision._WORDS, Renamed, "Window size")
    with pytest.raises(ValueError, match="longer"):
        revision.canonical(Renamed(5))
