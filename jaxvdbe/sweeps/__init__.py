"""Sweeps: the only layer that schedules work or saves results."""
