"""Counts, windows, alerts and reports. No I/O, and time is an argument."""
