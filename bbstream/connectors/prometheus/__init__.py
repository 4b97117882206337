"""Prometheus's counters as an input. docs/prometheus.md has the rules as a user meets them.

    client ─▶ samples ─▶ rises ─▶ ranges ─▶ source ─▶ decoding

A *range* is the samples between two times, which one range selector asks for. `series` numbers the
series, `scrapes` reads whether their targets were up, and `rows` sums the rises for the reader.

1. Only raw samples are read. PromQL's functions extrapolate, and lose a series' first sample.
2. A rise is a sample minus the previous sample of its series. Each series' last one is saved with
   the position, so ranges may overlap, and a sample that arrives late is still counted once.
3. The source's time never passes Prometheus's newest sample, so an outage closes no window.
4. A reply is used whole or not at all.
"""

from bbstream.connectors.prometheus.client import Client, Unavailable
from bbstream.connectors.prometheus.decoding import EventDecoder, Recorder
from bbstream.connectors.prometheus.source import CounterSource

__all__ = ["Client", "CounterSource", "EventDecoder", "Recorder", "Unavailable"]
