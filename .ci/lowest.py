"""Prints the lowest version of each dependency that pyproject.toml allows, as pip constraints."""

import tomllib
from pathlib import Path

project = tomllib.loads(Path("pyproject.toml").read_text("utf-8"))["project"]
extras = project["optional-dependencies"]
for requirement in project["dependencies"] + extras["gymnasium"] + extras["dask"] + extras["test"]:
    if ">=" in requirement:
        print(requirement.replace(">=", "=="))
