from hypothesis import HealthCheck, settings

pytest_plugins = ["tests.broker_fixtures"]

settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=60, suppress_health_check=HealthCheck
)
settings.load_profile("seeded")
