"""The pictures of `bbstream plot`. Importing this needs matplotlib."""

from bbstream.cli.charts.data import PlotData
from bbstream.cli.charts.page import save

__all__ = ["PlotData", "save"]
