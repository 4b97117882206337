"""Exact Bayesian rate estimates from streams of 0/1 events."""
