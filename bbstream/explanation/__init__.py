"""What a spec does, in plain words."""

from bbstream.explanation.sections import explain

__all__ = ["explain"]
