"""Apache Kafka on loopback, with no Docker: `python -m tools.broker [--port 9092]`.

Needs Java 17 or later, and Maven to fetch the jars the first time.
"""

import argparse
import contextlib
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
import uuid
from base64 import urlsafe_b64encode
from pathlib import Path
from typing import Self

from tools.certificates import PASSWORD, make_certificates
from tools.jars import MissingTool, class_path

USER = "app"
GUEST = "guest"  # may do only what ACLs grant
SECURE_LISTENERS = {"SASL": "SASL_PLAINTEXT", "TLS": "SSL", "MTLS": "SSL", "SASLTLS": "SASL_SSL"}

_POM = Path(__file__).with_name("broker-pom.xml")
_QUICK_START = ["-Xmx1g", "-Xms256m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1"]
_ONE_NODE = {
    "process.roles": "broker,controller",
    "node.id": "1",
    "controller.listener.names": "CONTROLLER",
    "inter.broker.listener.name": "PLAIN",
    "offsets.topic.replication.factor": "1",
    "offsets.topic.num.partitions": "1",
    "transaction.state.log.replication.factor": "1",
    "transaction.state.log.min.isr": "1",
    "transaction.state.log.num.partitions": "1",
    "share.coordinator.state.topic.replication.factor": "1",
    "share.coordinator.state.topic.min.isr": "1",
    "group.initial.rebalance.delay.ms": "0",
    # After a kill, the node may register again once its old session has run out.
    "broker.heartbeat.interval.ms": "500",
    "broker.session.timeout.ms": "4000",
}


class Broker:
    """One KRaft node in a temporary folder. As a context manager it starts, then cleans up.

    `secure` adds the `SECURE_LISTENERS`, with `USER` and `PASSWORD` for PLAIN and SCRAM, and the
    files of `tools.certificates` in `folder`. `settings` are more broker properties.

    The listener RELAYED advertises `relay_port`, so that a relay there sees all of its traffic.
    """

    def __init__(
        self, port: int | None = None, secure: bool = False, settings: dict[str, str] | None = None
    ) -> None:
        self._java = ["java", *_QUICK_START, "-cp", class_path(_POM)]
        self._secure = secure
        self._settings = settings or {}
        self._protocols = dict.fromkeys(("PLAIN", "RELAYED", "CONTROLLER"), "PLAINTEXT")
        self._protocols |= SECURE_LISTENERS if secure else {}
        self.relay_port, *ports = free_ports(1 + len(self._protocols))
        self._ports = dict(zip(self._protocols, ports, strict=True))
        self._ports["PLAIN"] = port or self._ports["PLAIN"]
        self._process: subprocess.Popen[bytes] | None = None
        self.folder = Path(tempfile.mkdtemp(prefix="bbstream-broker-"))
        self._config = self.folder / "server.properties"
        self.log = self.folder / "server.log"

    @property
    def address(self) -> str:
        return self.listener("PLAIN")

    def listener(self, name: str) -> str:
        return f"127.0.0.1:{self._ports[name]}"

    def start(self) -> None:
        """Return once the broker serves. After `stop`, it has the same ports and data."""
        if not self._config.exists():
            self._format()
        with self.log.open("wb") as log:
            self._process = subprocess.Popen(
                [*self._java, "kafka.Kafka", self._config], stdout=log, stderr=log
            )
        deadline = time.monotonic() + 120
        while b"Kafka Server started" not in self.log.read_bytes():
            if self._process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"Kafka did not start:\n{self.log.read_text()[-3000:]}")
            time.sleep(0.1)

    def stop(self, how: signal.Signals = signal.SIGTERM) -> None:
        if self._process:
            self._process.send_signal(how)
            self._process.wait()

    def restart(self) -> None:
        self.stop()
        self.start()

    def close(self) -> None:
        self.stop(signal.SIGKILL)
        shutil.rmtree(self.folder)

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _format(self) -> None:
        settings = _ONE_NODE | self._network() | {"log.dirs": str(self.folder / "data")}
        cluster_id = urlsafe_b64encode(b"b" + uuid.uuid4().bytes[1:]).decode().rstrip("=")
        arguments = ["format", "--config", str(self._config), "--cluster-id", cluster_id]
        if self._secure:
            make_certificates(self.folder)
            settings |= self._security()
            for bits in (256, 512):
                arguments += ["--add-scram", f"SCRAM-SHA-{bits}=[name={USER},password={PASSWORD}]"]
        settings |= self._settings
        self._config.write_text("".join(f"{name}={value}\n" for name, value in settings.items()))
        tool = subprocess.run(
            [*self._java, "kafka.tools.StorageTool", *arguments], capture_output=True, text=True
        )
        if tool.returncode:
            raise RuntimeError(f"Kafka's storage was not formatted:\n{tool.stdout}{tool.stderr}")

    def _network(self) -> dict[str, str]:
        def listed(ports: dict[str, int]) -> str:
            return ",".join(f"{name}://127.0.0.1:{port}" for name, port in ports.items())

        return {
            "listeners": listed(self._ports),
            "advertised.listeners": listed(self._ports | {"RELAYED": self.relay_port}),
            "listener.security.protocol.map": ",".join(map(":".join, self._protocols.items())),
            "controller.quorum.voters": f"1@{self.listener('CONTROLLER')}",
        }

    def _security(self) -> dict[str, str]:
        package = "org.apache.kafka.common.security"
        scram = f"{package}.scram.ScramLoginModule required;"
        users = " ".join(f'user_{user}="{PASSWORD}"' for user in (USER, GUEST))
        modules = {
            "plain": f"{package}.plain.PlainLoginModule required {users};",
            "scram-sha-256": scram,
            "scram-sha-512": scram,
        }
        return {
            "sasl.enabled.mechanisms": ",".join(modules).upper(),
            "ssl.keystore.type": "PKCS12",
            "ssl.keystore.location": str(self.folder / "broker.p12"),
            "ssl.keystore.password": PASSWORD,
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": str(self.folder / "ca.crt"),
            "listener.name.mtls.ssl.client.auth": "required",
            "ssl.principal.mapping.rules": f"RULE:^.*$/{USER}/",
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "super.users": f"User:ANONYMOUS;User:{USER}",
        } | {
            f"listener.name.{listener}.{mechanism}.sasl.jaas.config": module
            for listener in ("sasl", "sasltls")
            for mechanism, module in modules.items()
        }


def free_ports(count: int) -> list[int]:
    with contextlib.ExitStack() as held:
        servers = [held.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [server.getsockname()[1] for server in servers]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, default=9092)
    port = parser.parse_args().port
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with contextlib.suppress(KeyboardInterrupt), Broker(port) as broker:
            print(f"Kafka is at {broker.address}. Ctrl-C stops it and drops its data.", flush=True)
            signal.pause()
    except (MissingTool, RuntimeError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
