"""Runs specs on Apache Spark, with the same reader and engine as a local run.

A step has two stages on the `executors`, with a shuffle of sums between them:

1. `Counting`: each task reads its `inputs`, and sums the events by key.
2. `Evaluation`: an engine adds the sums to their keys' saved entries (`state`), and reports.

The `driver` keeps only the state that belongs to no key.
"""

from bbstream.integrations.spark.api import reports, start

__all__ = ["reports", "start"]
