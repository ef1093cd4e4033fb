"""Fields, domains, and the numbers of a setup."""

from typing import Any, Generic, TypeVar

import jax
import numpy as np
import pytest

import jaxvdbe as vd
from jaxvdbe.core.component import Component
from jaxvdbe.core.setup import Setup

Memory = TypeVar("Memory")


class Task(Component):
    slip: float = vd.hyper(vd.UNIT, default=0.1)
    gamma: float = vd.hyper(vd.UNIT, default=1.0)


class Wrapping(vd.Greedy):
    alpha: float = vd.hyper(default=2.0)
    inner: Any = vd.data(default=vd.Softmax([1, 2]))


def test_a_setup_names_every_number():
    setup = Setup(Task(), vd.Sarsa(), Wrapping()).checked(axes=True)
    method = ["alpha", "gamma", "q_init", "strategy_alpha", "tau"]
    assert list(setup.method_numbers()) == method and list(setup.axes()) == ["tau"]
    assert list(setup.hypers()) == [*method, "slip", "env_gamma"]
    changed = setup.with_numbers({"tau": 5, "env_gamma": 0.5})
    assert (changed.strategy.inner.tau, changed.env.gamma, changed.learner.gamma) == (5, 0.5, 0.99)
    assert setup.env.gamma == 1 and setup.strategy.inner.tau.tolist() == [1, 2]


def test_the_numbers_of_a_task_and_of_an_inner_part_are_checked():
    with pytest.raises(ValueError, match=r"slip must be in \[0, 1\], got 7"):
        Setup(Task(7.0), vd.Sarsa(), vd.Greedy()).checked(axes=False)
    with pytest.raises(ValueError, match="tau must be greater than 0"):
        Setup(Task(), vd.Sarsa(), Wrapping(inner=vd.Softmax(-1))).checked(axes=False)


def test_a_generic_class():
    class Typed(vd.Greedy, Generic[Memory]):
        width: float = vd.hyper(default=1.0)

    class Counting(Typed[int]):
        pass

    assert jax.tree.leaves(Counting(3.0)) == [3.0]


def test_data_may_be_required_or_have_an_array_as_its_default():
    class Shaped(vd.QLearning):
        potential: Any = vd.data()
        scale: Any = vd.data(default=np.ones(2))

    learner = Shaped(0.5, potential=np.zeros(3))
    assert (learner.alpha, learner.potential.shape, learner.scale.shape) == (0.5, (3,), (2,))
    with pytest.raises(TypeError, match="potential"):
        Shaped()


@pytest.mark.parametrize(
    ("domain", "text"),
    [
        (vd.Domain(high=1), "at most 1"),
        (vd.Domain(-2), "at least -2"),
        (vd.Domain(-2, 1), "in [-2, 1]"),
        (vd.REAL, "finite"),
    ],
)
def test_a_domain_and_its_free_variable(domain, text):
    free = domain.to_free(0.25)
    assert str(domain) == text and float(domain.from_free(free)) == pytest.approx(0.25, abs=1e-6)
    assert float(domain.stretch(0.25)) == pytest.approx(
        float(jax.grad(domain.from_free)(free)), rel=1e-5
    )
    assert domain.contains(domain.from_free(np.float32([-9, 9]))).all()
