import pytest
from hypothesis import HealthCheck, settings

from tests.inprocess import Runner

pytest_plugins = ["tests.broker_fixtures"]

settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=60, suppress_health_check=HealthCheck
)
settings.load_profile("seeded")


@pytest.fixture
def runner(tmp_path, caplog):
    return Runner(tmp_path, caplog)
