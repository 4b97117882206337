import pytest
from click.testing import CliRunner

from bbstream.cli import main


@pytest.mark.parametrize("command", [["run", "-e", "prior uniform; report mean"], ["record", "x"]])
def test_a_time_limit_of_zero_is_refused(command):
    result = CliRunner().invoke(main, [*command, "--for", "0s"], input="1\n")
    assert result.exit_code == 2
    assert "'--for': write a duration above 0" in result.stderr
