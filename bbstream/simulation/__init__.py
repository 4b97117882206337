"""What a spec does on made-up traffic: how often each alert fires, how soon, and a gate's odds."""

from bbstream.simulation.result import AlertTimes, Result
from bbstream.simulation.runs import simulate
from bbstream.simulation.scenario import Phase, Scenario, read_scenario

__all__ = ["AlertTimes", "Phase", "Result", "Scenario", "read_scenario", "simulate"]
