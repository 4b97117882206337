"""The specs in specs/ and in the docs. The plugin runs the tests of the former."""

import re
from pathlib import Path

import pytest

from bbstream.lang import parse
from bbstream.lang.formatter import format_spec
from bbstream.spec_tests import run_test

ROOT = Path(__file__).parents[2]
BLOCKS = [
    pytest.param(block, id=f"{page.name}-{number}")
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    for number, block in enumerate(re.findall(r"```bbs\n(.*?)```", page.read_text("utf-8"), re.S))
]


@pytest.mark.parametrize("path", sorted(ROOT.glob("specs/*.bbs")), ids=lambda path: path.name)
def test_a_shipped_spec_is_formatted_and_has_tests(path):
    text = path.read_text("utf-8")
    assert format_spec(text) == text
    assert parse(text).tests


@pytest.mark.parametrize("block", BLOCKS)
def test_a_spec_in_the_docs_parses_and_passes_its_tests(block):
    spec = parse(block, folder=ROOT / "specs")
    assert [failure for example in spec.tests for failure in run_test(spec, example)] == []
