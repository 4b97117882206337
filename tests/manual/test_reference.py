"""The generated reference, and the examples in each command's `--help`."""

import pytest

from tools.manual.pages import HELP, blocks_of, commands_of
from tools.manual.reference import FOLDER, all_commands, pages


def test_the_reference_says_what_the_code_does():
    committed = {path.name: path.read_text("utf-8") for path in FOLDER.iterdir()}
    assert committed == pages(), "Run `make reference`, and commit what it writes."


@pytest.mark.parametrize("context", list(all_commands()), ids=lambda each: each.command_path)
def test_a_commands_help_ends_with_examples_of_it_that_are_run(context):
    heading, *examples = context.get_help().split("\n\n")[-1].splitlines()
    assert heading.lstrip().startswith("Example")
    assert any(context.command_path in example for example in examples)
    blocks = (block for block in blocks_of(HELP.read_text("utf-8")) if block.language == "console")
    run = {command.removesuffix(" &") for block in blocks for command, _ in commands_of(block)}
    assert {example.strip() for example in examples} <= run, f"Run each example in {HELP}."
