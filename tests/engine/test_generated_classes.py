"""Each back end computes what the plain description of a run does, whatever a class does."""

import functools
from dataclasses import dataclass

import jax
import numpy as np
import pytest
from generated import generated_setup

from jaxvdbe.core.noise import sweep_words
from jaxvdbe.core.results import Backend
from jaxvdbe.engine.running import run
from jaxvdbe.engine.runs import Runs
from jaxvdbe.training.budgets import Episodes
from jaxvdbe.training.inputs import checked_setup
from jaxvdbe.training.program import Training, run_plainly

WORDS = sweep_words(np.arange(11, dtype=np.uint32))
SEEDS = [pytest.param(k, marks=[pytest.mark.slow] * (k != 1)) for k in range(36)]


@dataclass(frozen=True)
class AllTables(Training):
    def finish(self, setup, progress):
        return progress.state[:3], progress.rewards.sums, progress.steps


PROGRAM = AllTables(Episodes(5))


@functools.lru_cache(1)
def plain_results(seed):
    setup = checked_setup(*generated_setup(seed), axes=False)
    plain = jax.jit(functools.partial(run_plainly, PROGRAM))
    results = [plain(setup, words) for words in zip(*WORDS, strict=True)]
    return setup, jax.tree.map(lambda *each: np.stack(each), *results)


@pytest.mark.parametrize("name", ["xla", "cuda"])
@pytest.mark.parametrize("seed", SEEDS)
def test_a_generated_class(seed, name, request):
    if name == "cuda":
        request.getfixturevalue("card")
    setup, wanted = plain_results(seed)
    found = jax.jit(lambda runs: run(PROGRAM, runs, Backend(name, "")))(Runs(setup, {}, WORDS))
    jax.tree.map(np.testing.assert_array_equal, found, wanted)
