import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.extend.random import threefry_2x32
from scipy import stats
from support import KEY

from jaxvdbe.core.noise import Draws, Noise, seed_words, sweep_words, threefry


def test_the_generator_is_threefry():
    words = np.random.default_rng(0).integers(2**32, size=(4, 1), dtype=np.uint32)
    found = np.ravel(threefry(words[:2], words[2], words[3]))
    np.testing.assert_array_equal(found, threefry_2x32(words[:2, 0], words[2:, 0]))


def test_a_million_seeds_have_distinct_keys_that_are_those_of_jax():
    seeds = np.arange(10**6, dtype=np.uint32)
    first, second = sweep_words(seeds)
    assert len(np.unique(first.astype(np.uint64) << 32 | second)) == len(seeds)
    np.testing.assert_array_equal(seed_words(KEY, seeds[-9:]), (first[-9:], second[-9:]))


def test_noise_has_the_right_distributions_and_independent_streams():
    def draws(episode, age):
        noise = Noise((jnp.uint32(1), jnp.uint32(2)), episode, age)
        return noise.uniform(), noise.normal(1), jax.random.uniform(noise.key)

    samples = np.array(jax.jit(jax.vmap(draws))(*np.indices((200, 200)).reshape(2, -1)))
    for sample, name in zip(samples, ["uniform", "norm", "uniform"], strict=True):
        assert stats.kstest(sample, name).pvalue > 1e-3
    assert (abs(np.corrcoef(samples) - np.eye(3)) < 4 / 200).all()


def test_no_two_owners_share_a_number():
    def numbers(episode, age):
        draws = Draws((jnp.uint32(1), jnp.uint32(2)), episode, age)
        owners = [draws.of(owner).uniform() for owner in ("env", "learner", "strategy")]
        return *owners, draws.for_action, draws.coin

    samples = np.array(jax.jit(jax.vmap(numbers))(*np.indices((200, 200)).reshape(2, -1)))
    assert (abs(np.corrcoef(samples) - np.eye(5)) < 4 / 200).all()


@pytest.mark.parametrize("stream", [-1, 13, 14, 15, 16])
def test_the_streams_of_the_run_itself_are_refused(stream):
    with pytest.raises(ValueError, match="stream must be from 0 to 12"):
        Noise((jnp.uint32(1), jnp.uint32(2)), 0, 0).uniform(stream)
