"""A standalone Spark cluster on loopback, from the pyspark package."""

import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import Self

from tools.broker import free_ports
from tools.jars import MissingTool, class_path

_POM = Path(__file__).with_name("spark-pom.xml")
QUICK_START = "-XX:+UseSerialGC -XX:TieredStopAtLevel=1"


def spark_home() -> Path:
    if not (found := find_spec("pyspark")) or not shutil.which("java"):
        raise MissingTool("To run Spark, install the extra `spark`, and Java 17 or later.")
    return Path(found.origin).parent


def kafka_connector() -> str:
    return class_path(_POM, f"spark.version={version('pyspark')}")


def quick_settings() -> dict[str, str]:
    """Small jobs spend their time on starting and compiling, so these keep both short."""
    spark_home()  # which says how to get Spark, if it is missing
    connector = kafka_connector()
    return {
        "spark.driver.extraClassPath": connector,
        "spark.executor.extraClassPath": connector,
        "spark.driver.extraJavaOptions": QUICK_START,
        "spark.executor.extraJavaOptions": QUICK_START,
        "spark.sql.shuffle.partitions": "2",
        "spark.python.sql.dataFrameDebugging.enabled": "false",
        "spark.log.level": "ERROR",
    }


def loopback_environment(folder: Path, settings: dict[str, str]) -> dict[str, str]:
    """The variables for any Spark process, with `settings` as its defaults."""
    settings = {
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.master.rest.enabled": "false",
        "spark.local.dir": str(folder),
        **settings,
    }
    lines = (f"{name} {value}\n" for name, value in settings.items())
    (folder / "spark-defaults.conf").write_text("".join(lines))
    return {
        "SPARK_HOME": str(spark_home()),
        "SPARK_CONF_DIR": str(folder),
        "SPARK_LOCAL_IP": "127.0.0.1",
        "SPARK_DAEMON_JAVA_OPTS": QUICK_START,
        "PYSPARK_PYTHON": sys.executable,
    }


class SparkCluster:
    """A master, and workers of one core each. Drivers need `environment`."""

    def __init__(self, folder: Path, workers: int, settings: dict[str, str]) -> None:
        self._folder = folder
        self._count = workers
        self._port = free_ports(1)[0]
        self._master: list[subprocess.Popen[bytes]] = []
        self.workers: list[subprocess.Popen[bytes]] = []
        self.url = f"spark://127.0.0.1:{self._port}"
        self.environment = os.environ | loopback_environment(folder, settings)

    def __enter__(self) -> Self:
        try:
            self._master.append(self._start("master.Master", "master", "--port", str(self._port)))
            self._await("I have been elected leader", 1)
            for index in range(self._count):
                size = ["--cores", "1", "--memory", "2g", "--work-dir", f"{self._folder}/{index}"]
                self.workers.append(self._start("worker.Worker", f"worker{index}", *size, self.url))
            self._await("Registering worker", self._count)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        for process in (*self.workers, *self._master):
            kill_group(process)

    def _start(self, role: str, name: str, *arguments: str) -> subprocess.Popen[bytes]:
        launcher = [spark_home() / "bin" / "spark-class", f"org.apache.spark.deploy.{role}"]
        place = ["--host", "127.0.0.1", "--webui-port", str(free_ports(1)[0])]
        with (self._folder / f"{name}.log").open("wb") as log:
            return subprocess.Popen(
                [*launcher, *place, *arguments],
                env=self.environment,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def _await(self, line: str, times: int) -> None:
        log, deadline = self._folder / "master.log", time.monotonic() + 180
        while log.read_text().count(line) < times:
            if self._master[0].poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"Spark did not start:\n{log.read_text()[-3000:]}")
            time.sleep(0.1)


def kill_group(process: subprocess.Popen[bytes]) -> None:
    """Kill a process that leads a session of its own, with all that it started."""
    if process.returncode is None:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
