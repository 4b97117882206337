"""The pictures of `bbstream plot`. Importing this needs matplotlib."""

from bbstream.cli.charts.page import save
from bbstream.cli.charts.survey import Survey

__all__ = ["Survey", "save"]
