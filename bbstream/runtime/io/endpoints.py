"""Where a run reads and writes: the spec's addresses, overridden by the command line's."""

import glob
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatch
from pathlib import Path

from bbstream.errors import UsageError
from bbstream.runtime.options import Options
from bbstream.spec.addresses import Address
from bbstream.spec.model import Spec
from bbstream.spec.variables import expand

STANDARD = Address("file", ("-",))
REPORTS, ALERTS, REJECTS = "reports", "alerts", "rejects"


@dataclass(frozen=True)
class Endpoints:
    source: Address
    # By name: REPORTS, and any ALERTS and REJECTS. A second `alerts to` is named "alerts 2".
    outputs: dict[str, Address]
    receivers: tuple[Address, ...] = ()  # with their variables not yet expanded

    @property
    def reads_stream(self) -> bool:
        return self.source.traits.is_stream

    @property
    def keeps_state_on_kafka(self) -> bool:
        return bool(self.source.topics and self.outputs[REPORTS].topics)

    def writes_to(self, path: Path) -> bool:
        files = (Path(each.names[0]) for each in self.outputs.values() if each.traits.is_path)
        return path.resolve() in (file.resolve() for file in files)


def address_of(arguments: Sequence[str]) -> Address | None:
    """Read the command line's paths, `-`, `kafka:TOPIC`s, or `prometheus:URL` and selectors."""
    if arguments and arguments[0].startswith("prometheus:"):
        return Address("prometheus", (arguments[0].removeprefix("prometheus:"), *arguments[1:]))
    if any(name.startswith("prometheus:") for name in arguments):
        raise UsageError("Prometheus and other inputs can't be read in one run.")
    topics = tuple(name.removeprefix("kafka:") for name in arguments if name.startswith("kafka:"))
    if not topics:
        return Address("file", tuple(arguments)) if arguments else None
    if len(topics) < len(arguments):
        raise UsageError("Files and Kafka topics can't be read in one run.")
    if not all(topics):
        raise UsageError("Name a topic after `kafka:`, as in kafka:payments.")
    return Address("kafka", tuple(dict.fromkeys(topics)))


def source_of(spec: Spec, inputs: Address | None) -> Address:
    if inputs and inputs.kind == "prometheus":
        return _on_prometheus(spec, inputs)
    return inputs or _located(spec, spec.source, is_pattern=True) or STANDARD


def _on_prometheus(spec: Spec, given: Address) -> Address:
    """A URL with no selectors after it stands in for the spec's own URL."""
    if not (spec.source and spec.counts_rises):
        raise UsageError(
            'To read Prometheus, put this in the spec: from prometheus "${URL}" "SELECTOR"'
        )
    url, *selectors = given.names
    own = (expand(selector) for selector in spec.source.names[1:])
    return replace(given, names=(url, *(selectors or own)))


def resolve(spec: Spec, options: Options) -> Endpoints:
    is_tried = is_trial(spec, options)

    def side_output(address: Address | None) -> Address | None:
        return None if is_tried and address != STANDARD else _located(spec, address)

    alerts = (each for each in spec.alert_addresses if not each.traits.is_receiver)
    outputs = {
        REPORTS: options.to or _located(spec, spec.to) or STANDARD,
        **{
            f"{ALERTS} {number}" if number > 1 else ALERTS: side_output(each)
            for number, each in enumerate(alerts, 1)
        },
        REJECTS: options.rejects or side_output(spec.rejects_to),
    }
    named = {output: address for output, address in outputs.items() if address}
    receivers = () if is_tried else receivers_of(spec)
    endpoints = Endpoints(source_of(spec, options.inputs), named, receivers)
    _check_options(endpoints, options)
    _check_overlaps(endpoints)
    return endpoints


def receivers_of(spec: Spec) -> tuple[Address, ...]:
    """The spec's Alertmanagers and webhooks, with their variables not yet expanded."""
    return tuple(each for each in spec.alert_addresses if each.traits.is_receiver)


def is_trial(spec: Spec, options: Options) -> bool:
    """Whether `--to` takes the reports away from where the spec sends them.

    Such a trial may run alongside production, so it writes to none of the spec's destinations.
    """
    if not (spec.to and options.to):
        return False
    try:
        own = _located(spec, spec.to) or spec.to
    except UsageError:  # the variable in `to` is not set, so this can't be the production run
        return True
    if own.kind == options.to.kind and own.traits.is_path:
        return Path(own.names[0]).resolve() != Path(options.to.names[0]).resolve()
    return own != options.to


def _located(spec: Spec, address: Address | None, *, is_pattern: bool = False) -> Address | None:
    if address is None:
        return None
    names = [expand(name) for name in address.names]
    if address.traits.is_path:
        folder = Path(glob.escape(str(spec.folder))) if is_pattern else spec.folder
        names = [name if name == "-" else str(folder / os.path.expanduser(name)) for name in names]  # noqa: PTH111
    return replace(address, names=tuple(names))


def _check_options(endpoints: Endpoints, options: Options) -> None:
    if options.since is not None and not endpoints.reads_stream:
        raise UsageError(
            "--since is for Kafka input, or Prometheus. Files are read from their start."
        )
    if options.state and endpoints.keeps_state_on_kafka:
        raise UsageError("From Kafka to Kafka, state is kept on Kafka. Leave out --state.")
    if options.state and _is_read(str(options.state / "state.sqlite"), endpoints.source):
        raise UsageError(f"{options.state} would be read as input. Keep --state somewhere else.")
    if options.format == "csv" and endpoints.outputs[REPORTS].topics:
        raise UsageError("Reports on Kafka are JSON. Leave out --format, or add `--to -`.")
    if options.format == "table" and endpoints.outputs[REPORTS] != STANDARD:
        raise UsageError("--format table is for standard output. Add `--to -`.")


def _check_overlaps(endpoints: Endpoints) -> None:
    taken = set()
    for output in endpoints.outputs.values():
        name = output.names[0]
        if output.kind == endpoints.source.kind and _is_read(name, endpoints.source):
            raise UsageError(f"{name} is both an input and an output. Write somewhere else.")
        if output.traits.is_path and name != "-" and not Path(name).is_char_device():
            if Path(name).resolve() in taken:
                raise UsageError(f"{name} is named for two outputs. Give each a file of its own.")
            taken.add(Path(name).resolve())


def _is_read(name: str, source: Address) -> bool:
    if not source.traits.is_path:
        return name in source.names
    if name == "-" or Path(name).is_char_device():
        return False
    path = Path(name).resolve()
    patterns = [Path("/dev/stdin" if each == "-" else each).resolve() for each in source.names]
    return any(
        path.is_relative_to(pattern) or _is_within(path.parts, pattern.parts)
        for pattern in patterns
    )


def _is_within(path: tuple[str, ...], pattern: tuple[str, ...]) -> bool:
    """Whether a glob would match the path or a folder above it, even if neither exists yet."""
    if not (path and pattern):
        return not pattern
    if pattern[0] == "**":
        return _is_within(path, pattern[1:]) or _is_within(path[1:], pattern)
    return fnmatch(path[0], pattern[0]) and _is_within(path[1:], pattern[1:])
