import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from bbstream.cli import main

UNTIDY = """

# heading
NAME x;PRIOR MIX 1 / 2 beta( MEAN = 50 %,strength=40)+ # the usual
 # and the rest
  .5 UNIFORM
REPORT Mean as M,p(RATE<0.5), Predictive m=3,log_bayes_factor against=(mix 0.5 uniform+0.5 jeffreys)
where not(a==1 or b in(1,-2,"x  y"))and
  Word is not NULL


test "t"{ # why
given 2*{"a":[1,{"c":null}]},3 Successes;expect M=0.5,predictive[1]>0}
"""
TIDY = """\
# heading
name x
prior mix 1/2 Beta(mean=50%, strength=40) +  # the usual
    # and the rest
    .5 uniform
report mean as M, P(rate < 0.5), predictive M=3,
    log_bayes_factor against=(mix 0.5 uniform + 0.5 jeffreys)
where not (a == 1 or b in (1, -2, "x  y")) and Word is not null

test "t" {  # why
  given 2 * {"a": [1, {"c": null}]}, 3 successes
  expect M = 0.5, predictive[1] > 0
}
"""


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def bbstream(*arguments):
    return CliRunner().invoke(main, arguments, catch_exceptions=False)


def write(name, text):
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def test_check_goes_through_a_whole_folder():
    write("specs/a.bbs", "prior uniform; report meen")
    write("specs/deep/b.bbs", "prior uniform; report mean")
    write("specs/c.bbs", "report mean")
    write("specs/.hidden/d.bbs", "nonsense")
    result = bbstream("check", "specs")
    assert result.exit_code == 2
    assert result.stdout.startswith("specs/deep/b.bbs: ok")
    assert "specs/a.bbs:1:23" in result.stderr
    assert "specs/c.bbs:1:1" in result.stderr
    assert "hidden" not in result.output


@pytest.mark.parametrize("command", ["check", "fmt", "test", "explain"])
@pytest.mark.parametrize("arguments", [(), ("gone.bbs",), (".",)])
def test_no_spec_is_a_usage_error(command, arguments):
    assert bbstream(command, *arguments).exit_code == 2


def test_check_against_ignores_the_old_copys_file_name():
    write("old.bbs", "prior uniform; report mean")
    write("new.bbs", "prior jeffreys; report mean")
    result = bbstream("check", "new.bbs", "--against", "old.bbs")
    assert (result.exit_code, result.stdout.split(". ")[0]) == (0, "new.bbs: live edit")


@pytest.mark.parametrize("arguments", [["check", "-e", "prior uniform; report mean"], ["--help"]])
def test_no_heavy_library_is_imported(arguments):
    command = [sys.executable, "-X", "importtime", "-m", "bbstream", *arguments]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    modules = {line.rpartition("|")[2].strip() for line in imports.splitlines()}
    assert "lark" in modules
    assert not modules & {"numpy", "scipy", "polars", "kafka", "confluent_kafka", "matplotlib"}


def test_fmt_rewrites_and_check_only_looks():
    path = write("a.bbs", UNTIDY)
    assert (bbstream("fmt", "--check", ".").exit_code, path.read_text()) == (1, UNTIDY)
    assert (bbstream("fmt", ".").exit_code, path.read_text()) == (0, TIDY)
    assert bbstream("fmt", "--check", ".").exit_code == 0


def test_fmt_keeps_links_and_permissions():
    path = write("a.bbs", UNTIDY)
    path.chmod(0o640)
    Path("link.bbs").symlink_to(path)
    bbstream("fmt", "link.bbs")
    assert (path.read_text(), path.stat().st_mode & 0o777) == (TIDY, 0o640)


def test_fmt_leaves_a_faulty_spec_alone():
    path = write("a.bbs", "prior   uniform; report meen")
    assert (bbstream("fmt", "a.bbs").exit_code, path.read_text()) == (
        2,
        "prior   uniform; report meen",
    )
