import sys

import pytest

from bbstream.cli.terminal import progress


@pytest.mark.parametrize(("terminal", "is_drawn"), [("xterm", True), ("dumb", False)])
def test_a_bar_leaves_nothing_on_a_dumb_terminal(terminal, is_drawn, monkeypatch, capsys):
    monkeypatch.setenv("TERM", terminal)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setattr(progress, "_SECONDS_BEFORE_PROGRESS", -1)
    bar = progress.ProgressBar()
    bar.show("Reading", 0.5)
    bar.close()
    assert bool(capsys.readouterr().err) == is_drawn
