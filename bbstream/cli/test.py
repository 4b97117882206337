"""`bbstream test`."""

import time
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import Literal, NamedTuple
from xml.etree import ElementTree

import click

from bbstream.cli.specs import echo, paths_argument, spec_files
from bbstream.errors import BbstreamError, UsageError
from bbstream.lang import load
from bbstream.text import printable

_EXAMPLES = """\b
Examples:
  bbstream test checkout.bbs
  bbstream test specs/ --junit results.xml
  bbstream test checkout.bbs --update
"""


class _Result(NamedTuple):
    path: Path
    title: str
    outcome: Literal["passed", "failure", "error"]  # "failure" and "error" are JUnit tags.
    text: str = ""
    seconds: float = 0


@click.command("test", epilog=_EXAMPLES)
@paths_argument
@click.option(
    "--junit",
    metavar="FILE",
    type=click.Path(path_type=Path, dir_okay=False),
    help="Also write the results as JUnit XML.",
)
@click.option("--update", is_flag=True, help="Rewrite the files that `expect reports` names.")
def command(paths: Sequence[Path], junit: Path | None, update: bool) -> None:
    """Run the tests in specs. No broker is needed."""
    results = []
    for path in spec_files(paths):
        for result in _run(path, update):
            _show(result)
            results.append(result)
    if junit:
        _write_junit(junit, results)
    counts = Counter(result.outcome for result in results)
    summary = f"{counts['passed']} passed, {counts['failure']} failed"
    if counts["error"]:
        raise UsageError(f"{summary}; specs with errors: {counts['error']}")
    if counts["failure"]:
        raise BbstreamError(summary)
    echo(summary)


def _run(path: Path, update: bool) -> Iterator[_Result]:
    from bbstream.spec_tests import run_test

    try:
        spec = load(path)
        if not spec.tests:
            echo(f"{path}: has no tests", err=True)
        for test in spec.tests:
            start = time.monotonic()
            failures = run_test(spec, test, update=update)
            text = "\n".join(failure.render(path) for failure in failures)
            seconds = time.monotonic() - start
            yield _Result(path, test.title, "failure" if failures else "passed", text, seconds)
    except UsageError as error:
        yield _Result(path, "the spec itself", "error", str(error))


def _show(result: _Result) -> None:
    if result.outcome == "passed":
        echo(f"ok    {result.path}: {result.title}")
    else:
        echo(f"FAIL  {result.path}: {result.title}\n{result.text}\n", err=True)


def _write_junit(file: Path, results: Sequence[_Result]) -> None:
    root = ElementTree.Element("testsuites")
    for path, group in groupby(results, lambda result: printable(str(result.path))):
        cases = list(group)
        counts = Counter(result.outcome for result in cases)
        suite = ElementTree.SubElement(root, "testsuite", name=path, tests=str(len(cases)))
        suite.attrib |= {"failures": str(counts["failure"]), "errors": str(counts["error"])}
        suite.extend([_junit_case(path, result) for result in cases])
    ElementTree.indent(root)
    file.parent.mkdir(parents=True, exist_ok=True)
    ElementTree.ElementTree(root).write(file, encoding="utf-8", xml_declaration=True)


def _junit_case(path: str, result: _Result) -> ElementTree.Element:
    name, seconds = printable(result.title), f"{result.seconds:.3f}"
    case = ElementTree.Element("testcase", classname=path, name=name, file=path, time=seconds)
    if result.outcome != "passed":
        lines = [printable(line) for line in result.text.split("\n")]
        ElementTree.SubElement(case, result.outcome, message=lines[0]).text = "\n".join(lines)
    return case
