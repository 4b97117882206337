"""The frozen, typed description of a pipeline. Imports no third-party library."""
