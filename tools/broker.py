"""Apache Kafka on loopback, with no Docker: `python -m tools.broker [--port 9092] [--nodes 3]`.

Needs Java 17 or later, and Maven to fetch the jars the first time. $BBSTREAM_KAFKA_VERSION picks
another version than the newest; 2.8 runs with ZooKeeper.
"""

import argparse
import contextlib
import os
import re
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
from tools.issuer import AUDIENCE, Issuer
from tools.jars import MissingTool, class_path

USER = "app"
GUEST = "guest"  # may do only what ACLs grant
SECURE_LISTENERS = {"SASL": "SASL_PLAINTEXT", "TLS": "SSL", "MTLS": "SSL", "SASLTLS": "SASL_SSL"}

VERSION = os.environ.get("BBSTREAM_KAFKA_VERSION")
HAS_ZOOKEEPER = (VERSION or "").startswith("2.")

_POM = Path(__file__).with_name("broker-pom.xml")
_QUICK_START = ["-Xmx1g", "-Xms256m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1"]
_ONE_NODE = {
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
    "zookeeper.session.timeout.ms": "4000",
}
_REPLICATED = {
    "default.replication.factor": "3",
    "min.insync.replicas": "2",
    "offsets.topic.replication.factor": "3",
    "offsets.topic.num.partitions": "3",
    "transaction.state.log.replication.factor": "3",
    "transaction.state.log.min.isr": "2",
    "transaction.state.log.num.partitions": "3",
}


class Broker:
    """One node in a temporary folder. As a context manager it starts, then cleans up.

    `secure` adds the `SECURE_LISTENERS`, with `USER` and `PASSWORD` for PLAIN and SCRAM, an
    `issuer` for OAuth, and the files of `tools.certificates` in `folder`. `settings` are more
    broker properties.

    The listener RELAYED advertises `relay_port`, so that a relay there sees all of its traffic.
    """

    def __init__(
        self, port: int | None = None, secure: bool = False, settings: dict[str, str] | None = None
    ) -> None:
        jars = class_path(_POM, *[f"kafka.version={VERSION}"] if VERSION else [])
        self._java = ["java", *_QUICK_START, "-cp", jars]
        self.cluster_id = urlsafe_b64encode(b"b" + uuid.uuid4().bytes[1:]).decode().rstrip("=")
        self.voters = [self]
        self.issuer = Issuer(USER, PASSWORD) if secure and not HAS_ZOOKEEPER else None
        self._zookeeper: subprocess.Popen[bytes] | None = None
        self._secure = secure
        self._settings = settings or {}
        self._protocols = dict.fromkeys(("PLAIN", "RELAYED", "CONTROLLER"), "PLAINTEXT")
        self._protocols |= SECURE_LISTENERS if secure else {}
        self.relay_port, *ports = free_ports(1 + len(self._protocols))
        self._held_ports = [hold_port(each) for each in (self.relay_port, *ports)]
        self._ports = dict(zip(self._protocols, ports, strict=True))
        self._ports["PLAIN"] = port or self._ports["PLAIN"]
        self._process: subprocess.Popen[bytes] | None = None
        self.folder = Path(tempfile.mkdtemp(prefix="bbstream-broker-"))
        self._config = self.folder / "server.properties"
        self.log = self.folder / "server.log"
        self._keys_url = (self.folder / "jwks.json").as_uri()

    @property
    def address(self) -> str:
        return self.listener("PLAIN")

    def listener(self, name: str) -> str:
        return f"127.0.0.1:{self._ports[name]}"

    def start(self) -> None:
        """Return once the broker serves. After `stop`, it has the same ports and data."""
        self.launch()
        self.wait()

    def launch(self) -> None:
        if not self._config.exists():
            self._format()
        allowed = f"-Dorg.apache.kafka.sasl.oauthbearer.allowed.urls={self._keys_url}"
        with self.log.open("wb") as log:
            self._process = subprocess.Popen(
                [*self._java, allowed, "kafka.Kafka", self._config], stdout=log, stderr=log
            )

    def wait(self) -> None:
        started = rb"Kafka Server started|KafkaServer id=\d+\] started"
        deadline = time.monotonic() + 120
        while not re.search(started, self.log.read_bytes()):
            if self._process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"Kafka did not start:\n{self.log.read_text()[-3000:]}")
            time.sleep(0.1)

    def stop(self, how: signal.Signals = signal.SIGTERM) -> None:
        if self._process:
            self._process.send_signal(how)
            self._process.wait()
        if HAS_ZOOKEEPER and how == signal.SIGKILL:
            time.sleep(6)  # the node can't start again until its old session has run out

    def restart(self) -> None:
        self.stop()
        self.start()

    def close(self) -> None:
        for held in self._held_ports:
            held.close()
        self.stop(signal.SIGKILL)
        if self._zookeeper:
            self._zookeeper.kill()
            self._zookeeper.wait()
        if self.issuer:
            self.issuer.close()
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
        if self._secure:
            make_certificates(self.folder)
            settings |= self._security() | (self._oauth(self.issuer) if self.issuer else {})
        settings |= self._settings
        self._config.write_text("".join(f"{name}={value}\n" for name, value in settings.items()))
        scram = [f"SCRAM-SHA-{bits}" for bits in (256, 512) if self._secure]
        if not HAS_ZOOKEEPER:
            logins = [f"--add-scram={each}=[name={USER},password={PASSWORD}]" for each in scram]
            place = ["--config", str(self._config), "--cluster-id", self.voters[0].cluster_id]
            self._run_tool("kafka.tools.StorageTool", "format", *place, *logins)
        elif self is self.voters[0]:  # the nodes share the first one's ZooKeeper
            self._start_zookeeper(scram)

    def _start_zookeeper(self, scram: list[str]) -> None:
        config = self.folder / "zookeeper.properties"
        place = f"clientPortAddress=127.0.0.1\nclientPort={self._ports['CONTROLLER']}"
        config.write_text(f"{place}\ndataDir={self.folder}/zookeeper\nadmin.enableServer=false\n")
        server = [*self._java, "org.apache.zookeeper.server.ZooKeeperServerMain", config]
        self._zookeeper = subprocess.Popen(server, stderr=subprocess.DEVNULL)
        if scram:
            logins = ",".join(f"{each}=[password={PASSWORD}]" for each in scram)
            user = ["--entity-type", "users", "--entity-name", USER, "--add-config", logins]
            zookeeper = ["--zookeeper", self.listener("CONTROLLER")]
            self._run_tool("kafka.admin.ConfigCommand", *zookeeper, "--alter", *user)

    def _run_tool(self, *arguments: str) -> None:
        tool = subprocess.run([*self._java, *arguments], capture_output=True, text=True)
        if tool.returncode:
            raise RuntimeError(f"{arguments[0]} failed:\n{tool.stdout}{tool.stderr}")

    def _network(self) -> dict[str, str]:
        def listed(ports: dict[str, int]) -> str:
            return ",".join(f"{name}://127.0.0.1:{port}" for name, port in ports.items())

        public = {name: port for name, port in self._ports.items() if name != "CONTROLLER"}
        network = {
            "listeners": listed(public if HAS_ZOOKEEPER else self._ports),
            "advertised.listeners": listed(public | {"RELAYED": self.relay_port}),
            "listener.security.protocol.map": ",".join(map(":".join, self._protocols.items())),
        }
        number = str(self.voters.index(self) + 1)
        if HAS_ZOOKEEPER:
            zookeeper = self.voters[0].listener("CONTROLLER")
            return network | {"broker.id": number, "zookeeper.connect": zookeeper}
        voters = (f"{n}@{node.listener('CONTROLLER')}" for n, node in enumerate(self.voters, 1))
        return network | {
            "process.roles": "broker,controller",
            "node.id": number,
            "controller.listener.names": "CONTROLLER",
            "controller.quorum.voters": ",".join(voters),
        }

    def _oauth(self, issuer: Issuer) -> dict[str, str]:
        (self.folder / "jwks.json").write_text(issuer.public_keys)
        package = "org.apache.kafka.common.security.oauthbearer"
        own_login = "unsecuredLoginStringClaim_sub=broker"
        own = {
            "sasl.jaas.config": f"{package}.OAuthBearerLoginModule required {own_login};",
            "sasl.server.callback.handler.class": f"{package}.OAuthBearerValidatorCallbackHandler",
            "connections.max.reauth.ms": "3600000",  # so a connection ends when its token does
        }
        return {f"listener.name.sasl.oauthbearer.{name}": value for name, value in own.items()} | {
            "listener.name.sasl.sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-256,OAUTHBEARER",
            "sasl.oauthbearer.jwks.endpoint.url": self._keys_url,
            "sasl.oauthbearer.expected.audience": AUDIENCE,
            "sasl.oauthbearer.expected.issuer": issuer.url,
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
            "authorizer.class.name": "kafka.security.authorizer.AclAuthorizer"
            if HAS_ZOOKEEPER
            else "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "super.users": f"User:ANONYMOUS;User:{USER}",
        } | {
            f"listener.name.{listener}.{mechanism}.sasl.jaas.config": module
            for listener in ("sasl", "sasltls")
            for mechanism, module in modules.items()
        }


class Brokers:
    """Three nodes, with three replicas of everything. Any one of them may be down."""

    def __init__(self, port: int | None = None, settings: dict[str, str] | None = None) -> None:
        settings = _REPLICATED | (settings or {})
        self.nodes = [Broker(port and port + place, settings=settings) for place in range(3)]
        self.address = ",".join(node.address for node in self.nodes)
        for node in self.nodes:
            node.voters = self.nodes

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as stack:
            stack.push(self)
            for node in self.nodes:
                node.launch()
            for node in self.nodes:
                node.wait()
            stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        for node in self.nodes:
            node.close()


def free_ports(count: int) -> list[int]:
    with contextlib.ExitStack() as held:
        servers = [held.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [server.getsockname()[1] for server in servers]


def hold_port(port: int) -> socket.socket:
    """Keeps clients from being given the port while nothing listens there. A server may bind it."""
    held = socket.socket()
    held.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    held.bind(("127.0.0.1", port))
    return held


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, default=9092)
    parser.add_argument("--nodes", type=int, choices=(1, 3), default=1)
    options = parser.parse_args()
    make = Broker if options.nodes == 1 else Brokers
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with contextlib.suppress(KeyboardInterrupt), make(options.port) as broker:
            print(f"Kafka is at {broker.address}. Ctrl-C stops it and drops its data.", flush=True)
            signal.pause()
    except (MissingTool, RuntimeError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
