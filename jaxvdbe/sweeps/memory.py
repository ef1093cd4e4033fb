"""Results that are kept in memory."""

import numpy as np
import xarray as xr

from jaxvdbe.core.errors import Refusal
from jaxvdbe.sweeps import describe
from jaxvdbe.sweeps.hardware import Choice
from jaxvdbe.sweeps.limits import free_memory
from jaxvdbe.sweeps.plan import Plan


def check_room(plans: list[Plan]) -> None:
    needed = sum(plan.runs * plan.result_bytes for plan in plans)
    if needed > (free := 0.8 * free_memory()):
        raise Refusal(
            f"the results need {needed / 1e9:,.1f} GB of memory, and {free / 1e9:,.1f} GB can be "
            "spared: stream them to a store with out=, or average episodes with bin="
        )


class MemorySink:
    streamed = False

    def __init__(self, plan: Plan, choice: Choice) -> None:
        self.plan, self.choice = plan, choice
        self.arrays = {
            name: np.empty((plan.runs, *variable.shape), variable.dtype)
            for name, variable in plan.variables.items()
        }

    def missing(self) -> list[range]:
        return [range(self.plan.runs)]

    def put(self, start: int, results: dict[str, np.ndarray]) -> None:
        for name, result in results.items():
            self.arrays[name][start : start + len(result)] = result

    def dataset(self, provenance: dict[str, str]) -> xr.Dataset:
        plan = self.plan
        variables = {
            name: (plan.dimensions(name), array.reshape(plan.shape + array.shape[1:]))
            for name, array in self.arrays.items()
        }
        attributes = describe.attributes(plan, provenance, self.choice.backend)
        return xr.Dataset(variables, describe.coordinates(plan), attributes)
