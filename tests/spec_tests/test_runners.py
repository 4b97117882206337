import subprocess
import sys
from xml.etree import ElementTree

from click.testing import CliRunner

from bbstream.cli import main

SPEC = """\
prior uniform; report mean
test "good" { given 1; expect mean = 2/3 }
test "bad <&> \\u001b" { given 1; expect mean = 0.5 }
"""


def test_the_command_reports_each_test_and_writes_junit(tmp_path):
    (tmp_path / "a.bbs").write_text(SPEC)
    junit = tmp_path / "out/results.xml"
    arguments = ["test", str(tmp_path), "--junit", str(junit)]
    result = CliRunner().invoke(main, arguments)
    assert result.exit_code == 1
    assert "a.bbs:3: " in result.stderr
    assert "1 passed, 1 failed" in result.stderr

    (tmp_path / "b.bbs").write_text(SPEC.replace("expect mean", "expect meen"))
    assert CliRunner().invoke(main, arguments).exit_code == 2
    suites = ElementTree.parse(junit).getroot()
    totals = [[suite.get(name) for name in ("tests", "failures", "errors")] for suite in suites]
    assert totals == [["2", "1", "0"], ["1", "0", "1"]]
    assert "actual:   0.666" in suites.find(".//failure").text


def test_pytest_collects_the_tests_in_specs(tmp_path):
    (tmp_path / "a.bbs").write_text(SPEC)
    (tmp_path / "b.bbs").write_text("prior uniform; report meen")
    command = [sys.executable, "-m", "pytest", "--continue-on-collection-errors"]
    output = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    assert "1 failed, 1 passed, 1 error" in output
    assert "expected: mean = 0.5" in output
    assert "did you mean `mean`?" in output


def test_the_plugin_alone_imports_next_to_nothing():
    code = "import sys, bbstream.integrations.pytest_plugin; print(*sys.modules)"
    output = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout
    assert "bbstream.errors" in output.split()
    assert not {"lark", "numpy", "polars", "bbstream.spec"} & set(output.split())
