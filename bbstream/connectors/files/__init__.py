"""Files, folders and standard streams."""

from bbstream.connectors.files.source import open_files

__all__ = ["open_files"]
