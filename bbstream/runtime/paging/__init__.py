"""Pages to Alertmanager and webhooks: saved with the commit, and sent after it."""

from bbstream.runtime.paging.pages import Pages

__all__ = ["Pages"]
