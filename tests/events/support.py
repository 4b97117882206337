"""Reads input the way a run does, and lays out what came of it for comparison."""

from dataclasses import dataclass, field

from bbstream.connectors.files import open_files
from bbstream.events.messages import RawMessages
from bbstream.events.reader import EventReader
from bbstream.lang import parse


def reader_for(statements=""):
    return EventReader(parse(f"prior uniform; report mean\n{statements}"))


@dataclass
class Tally:
    accepted: list = field(default_factory=list)  # the keys, successes, failures and any time
    filtered: int = 0
    rejects: list = field(default_factory=list)  # position, reason, raw

    def add(self, events):
        self.accepted += events.accepted.drop("row").rows()
        self.filtered += events.filtered.height
        origins = events.origins(events.rejected["row"].to_list())
        for origin, reason in zip(origins, events.rejected["reason"], strict=True):
            self.rejects.append((origin.position, reason, origin.raw))
        return self

    @property
    def places(self):
        return [position for position, _, _ in self.rejects]

    @property
    def reasons(self):
        return [reason for _, reason, _ in self.rejects]


def read_objects(statements, data):
    return Tally().add(reader_for(statements).read_objects(data))


def drain(source):
    tally = Tally()
    try:
        while not source.is_exhausted:
            if events := source.poll(10, 1000):
                tally.add(events)
    finally:
        source.close()
    return tally


def read_files(statements, *paths):
    reader = reader_for(statements)
    tally = drain(open_files([str(path) for path in paths], reader))
    reader.check_fields()
    return tally


def batch(values, **metadata):
    return RawMessages(values, [("pay", 3, 0)], range(1040, 1040 + len(values)), **metadata)
