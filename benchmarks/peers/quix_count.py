"""Quix Streams counting by key, exactly once, with no posterior."""

import sys

from quixstreams import Application

brokers, topic, total, output = sys.argv[1:]


def count(event, state):
    successes, n = state.get("counts", (0, 0))
    successes, n = successes + event["ok"], n + 1
    state.set("counts", (successes, n))
    return {"key": {"service": event["service"]}, "successes": successes, "n": n}


seen = 0


def stop_at_the_end(*_):
    global seen
    seen += 1
    if seen == int(total):
        app.stop()


app = Application(
    brokers,
    consumer_group=output,
    auto_offset_reset="earliest",
    processing_guarantee="exactly-once",
    on_message_processed=stop_at_the_end,
)
counts = app.dataframe(app.topic(topic)).apply(count, stateful=True)
# Like bbstream, it doesn't report on every event. Each key has as many, a multiple of 100.
counts.filter(lambda report: report["n"] % 100 == 0).to_topic(app.topic(output))
app.run()
