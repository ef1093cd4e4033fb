"""Exact values of tabular tasks. Their cost grows with the outcomes, not with states squared."""
