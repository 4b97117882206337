"""A streaming query whose micro-batches are a pipeline's steps."""

import threading
import time
from contextlib import suppress

from pyspark.errors import StreamingQueryException
from pyspark.sql import DataFrame
from pyspark.sql import functions as sql
from pyspark.sql.streaming.query import StreamingQuery

from bbstream.connectors.protocols import Stopped
from bbstream.events.fields import Fields
from bbstream.integrations.spark.pipeline import Pipeline
from bbstream.integrations.spark.records import from_frame
from bbstream.integrations.spark.tasks import Release
from bbstream.spec.model import SECOND, AtEnd, EveryInterval

_SECONDS_TO_STOP = 5


class Stream:
    def __init__(self, pipeline: Pipeline, events: DataFrame, *, until_end: bool) -> None:
        assert pipeline.checkpoint is not None
        self._pipeline, self._checkpoint = pipeline, pipeline.checkpoint
        self._reported_at = time.monotonic()
        self._in_step = threading.Lock()
        self._is_stopping = False
        self.error: Exception | None = None  # as it was raised, where Spark keeps only its text
        writer = _with_heartbeat(events).writeStream.foreachBatch(self._on_batch)
        if until_end:
            writer = writer.trigger(availableNow=True)
        else:
            writer = writer.trigger(processingTime="1 second")
        self.query: StreamingQuery = writer.start(checkpointLocation=self._checkpoint.query)

    def stop(self) -> None:
        """Let the step in hand finish. The query then ends itself at its next micro-batch."""
        self._is_stopping = True
        with self._in_step:
            pass
        with suppress(StreamingQueryException):
            self.query.awaitTermination(_SECONDS_TO_STOP)
        self.query.stop()

    def _on_batch(self, batch: DataFrame, number: int) -> None:
        with self._in_step:
            if self._is_stopping:
                raise Stopped  # to return would tell Spark that the batch was counted
            try:
                if number != self._pipeline.commit.batch:
                    self._step(batch.where("event is not null").select("event.*"), number)
            except Exception as error:
                self.error = error
                raise

    def _step(self, events: DataFrame, number: int) -> None:
        pipeline = self._pipeline
        self._checkpoint.check_follows(pipeline.commit, number)
        pipeline.commit.batch = number
        inputs = [] if events.isEmpty() else [from_frame(events, Fields(pipeline.spec))]
        pipeline.step(inputs, self._release())

    def _release(self) -> Release:
        emit, now = self._pipeline.spec.emit, time.monotonic()
        interval = emit.duration / SECOND if isinstance(emit, EveryInterval) else 0
        if isinstance(emit, AtEnd) or now < self._reported_at + interval:
            return Release.NOTHING
        self._reported_at = now
        return Release.CHANGED


def _with_heartbeat(events: DataFrame) -> DataFrame:
    """Spark runs no micro-batch without new rows, yet windows must close on a quiet input too."""
    source = events.sparkSession.readStream.format("rate-micro-batch")
    beats = source.load(rowsPerBatch=1, numPartitions=1).select()
    return events.select(sql.struct("*").alias("event")).unionByName(
        beats, allowMissingColumns=True
    )
