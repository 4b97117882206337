import pytest

from tests.broker_fixtures import with_java
from tools.spark_cluster import loopback_environment, quick_settings


@pytest.fixture(scope="session", autouse=True)
def spark_settings():
    return with_java(quick_settings)


@pytest.fixture(scope="session")
def spark(spark_settings, tmp_path_factory):
    """One session, which the command takes up when it runs in this process."""
    from pyspark.sql import SparkSession

    # Parts this small give even a short file several.
    settings = spark_settings | {"spark.sql.files.maxPartitionBytes": "40000"}
    with pytest.MonkeyPatch.context() as patch:
        for name, value in loopback_environment(tmp_path_factory.mktemp("spark"), settings).items():
            patch.setenv(name, value)
        with SparkSession.builder.master("local[2]").getOrCreate() as session:
            yield session
