"""Specs on Apache Spark.

Native expressions read the records and sum them to counts (`records`, `conditions`, `tally`). They
know the usual spellings only. A record that they can't vouch for, as every bad one is, goes to the
local engine's own reader on an executor, so both engines accept and reject the same events.

The counts then meet their keys' saved entries in the one `Engine`, also on the executors
(`tasks`). The driver keeps only what is not per key (`pipeline`, `checkpoint`).
"""

from bbstream.integrations.spark.api import reports, start

__all__ = ["reports", "start"]
