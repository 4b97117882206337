from pathlib import Path

import pytest
from click.testing import CliRunner

from bbstream import load, parse
from bbstream.cli.check import command
from bbstream.errors import GateClosed, UsageError

HEAD = "prior uniform; report mean, P(rate < 99%) as below\n"


@pytest.mark.parametrize(
    ("line", "place", "words"),
    [
        ("alert a when below > 95", "2:22", "95%"),
        ("alert a when mean < 99.5", "2:21", "always true"),
        ("alert a when n < 0", "2:18", "never true"),
        ('where path not like "/health%"', "2:21", "`*`"),
        ('where path like "^/api"', "2:17", "regular expression"),
        ('where path == "/api/v1*"', "2:15", "`like`"),
        ("where s < 200 and s > 299", "2:7", "never true"),
        ('where a != "x" or a != "y"', "2:7", "always true"),
        ('where day >= "03/04/2026"', "2:14", "year first"),
        ('where v >= "1.10"', "2:12", "three parts"),
        ("counts failures of total", "2:8", "successes"),
        ("by k; alert a when n == 0", "2:20", "never fire"),
    ],
)
def test_a_slip_is_placed_and_explained(line, place, words):
    (warning,) = parse(HEAD + line).warnings
    assert f":{place}:" in warning
    assert words in warning


@pytest.mark.parametrize(
    "line",
    [
        'where path like "/a%20b/*"',
        "where s >= 200 and s < 300 or s == 404",
        'where accept == "*/*"',
        "alert a when below > 0.95 and n >= 20",
        "counts `failures` of total",
    ],
)
def test_no_wolf_is_cried(line):
    assert parse(HEAD + line).warnings == ()


def test_the_shipped_specs_draw_no_warning():
    paths = list((Path(__file__).parents[2] / "specs").glob("*.bbs"))
    assert paths
    assert [warning for path in paths for warning in load(path).warnings] == []


def test_check_fails_only_when_asked(tmp_path):
    def check(*arguments):
        return CliRunner().invoke(command, arguments).exception

    slip, old = HEAD + "alert a when below > 95", tmp_path / "old.bbs"
    old.write_text(HEAD)
    assert check("-e", slip) is None
    assert isinstance(check("-e", slip, "--strict"), UsageError)
    assert check("-e", slip, "--against", str(old), "--keeps-counts") is None
    recount = check("-e", HEAD + "by k", "--against", str(old), "--keeps-counts")
    assert isinstance(recount, GateClosed)
