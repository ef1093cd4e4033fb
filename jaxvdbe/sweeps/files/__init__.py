"""Sweep files: a study written in TOML."""
