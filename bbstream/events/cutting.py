"""Cuts spans out of a block of UTF-8 text as a Polars column, with no loop over the spans."""

import nanoarrow
import numpy as np
import polars as pl
from numpy.typing import NDArray

from bbstream.events.bits import Bytes, Offsets, arrow_column

_FEW = 1000  # below this many spans, Python is quicker than going through Arrow
# Polars holds a string of up to this many bytes inside its *view*: 16 bytes that start with its
# length. NumPy makes views in half the time that Polars takes to convert other strings.
_SHORT = 12
_TEXT_IN_VIEW = np.array([bytes(4) + b"\xff" * length for length in range(_SHORT + 1)], "S16")


def cut(text: Bytes, starts: Offsets, ends: Offsets) -> pl.Series:
    """The text of each span. Spans must be in order, and not overlap."""
    if len(starts) < _FEW:
        data, spans = text.data, zip(starts.tolist(), ends.tolist(), strict=True)
        return pl.Series("", [str(data[a:b], "utf-8") for a, b in spans], pl.String)
    # Only short strings become views here: nanoarrow 0.9 crashes on views that need a data buffer.
    if len(text) >= 16 and (ends - starts).max() <= _SHORT:
        return arrow_column(nanoarrow.string_view(), len(starts), _views(text, starts, ends), None)
    # Arrow's strings lie end to end, so the gaps become strings too, and are filtered out.
    is_span = np.ones(2 * len(starts) - 1, bool)
    is_span[1::2] = False  # filtering out the gaps is five times as quick as `gather_every`
    offsets = np.column_stack((starts, ends)).ravel()
    pieces = arrow_column(nanoarrow.large_string(), len(is_span), offsets, text)
    return pieces.filter(pl.Series(is_span))


def _views(text: Bytes, starts: Offsets, ends: Offsets) -> NDArray[np.uint32]:
    """Builds Arrow's 16-byte view of each short string: a 4-byte length, then the padded text."""
    windows = np.ndarray(len(text) - 15, "V16", text, strides=1)
    lengths, at = ends - starts, starts - 4
    views = windows[clipped := at.clip(0, len(windows) - 1)]
    for row in np.flatnonzero(clipped != at):  # the few spans at either end of the text
        views[row] = (bytes(4) + text[starts[row] : ends[row]].tobytes()).ljust(16)
    numbers: NDArray[np.uint32] = views.view(np.uint32)
    numbers &= _TEXT_IN_VIEW.take(lengths).view(np.uint32)
    numbers[::4] = lengths
    return numbers
