import os
import pty
import re
import threading
from subprocess import PIPE

import pytest

from bbstream import parse
from bbstream.cli.terminal.cells import number
from bbstream.cli.terminal.table import Table
from tests.engine.driver import Driver, Event, batch

SPEC = "by k; prior uniform; report mean, interval, predictive M=10, hdi; alert bad when mle < 0.5"


def lines(width, *events):
    driver = Driver(SPEC)
    driver.engine.feed(batch(driver.spec, events), 0)
    driver.engine.finish()
    return Table(parse(SPEC), driver.engine.take().frame).lines(width)


@pytest.mark.parametrize("width", [40, 80, 200])
def test_the_table_fits_and_drops_nothing(width):
    table = lines(width, Event(0, ("名" * 60,)), Event(1, ("b",)))
    assert max(line.cell_len for line in table) <= width
    text = "\n".join(line.plain for line in table)
    for words in ("bad FIRING", "0.6667", "[0.1581, 0.9874]", "predictive", "hdi", "█"):
        assert words in text


def test_a_key_is_neither_markup_nor_a_control_sequence():
    assert "[red]\\x1b[2J" in lines(200, Event(1, ("[red]\x1b[2J",)))[1].plain


@pytest.mark.parametrize(
    ("value", "text"),
    [(0.5, "0.5000"), (0.9999512, "0.9999512"), (1.234e-9, "1.234e-09"), (1.0, "1"), (None, "-")],
)
def test_numbers_keep_the_digits_that_matter(value, text):
    assert number(value) == text


@pytest.mark.parametrize("no_color", ["", "1"])
def test_live_input_redraws_the_table_in_place(here, no_color):
    ours, theirs = pty.openpty()
    environment = {"NO_COLOR": no_color, "TERM": "xterm", "COLUMNS": "150", "LINES": "20"}
    process = here.start("run", "-e", SPEC, stdin=PIPE, stdout=theirs, env=environment)
    os.close(theirs)
    screen = bytearray()

    def watch():
        with os.fdopen(ours, "rb", buffering=0) as terminal:
            while chunk := read_until_closed(terminal):
                screen.extend(chunk)

    threading.Thread(target=watch, daemon=True).start()
    process.send('{"k":"pay","value":0}\n')
    here.eventually(lambda: b"FIRING" in screen)
    process.send('{"k":"pay","value":1}\n')
    here.eventually(lambda: b"0.5000" in screen)
    process.stop()
    assert b"\x1b[1A" in screen  # the cursor goes back up
    assert bool(re.search(rb"\x1b\[(1;)?3\dm", screen)) != bool(no_color)


def read_until_closed(terminal):
    try:
        return terminal.read(4096)
    except OSError:
        return b""
