"""Tables are changed in place inside loops and branches too. The compiled text shows it."""

import re

import jax
import jax.numpy as jnp
import pytest
from jax import lax
from support import KEY, slow

import jaxvdbe as vd
from jaxvdbe.engine.cuda.turns import kernel_for
from jaxvdbe.engine.running import compile_alone
from jaxvdbe.training.inputs import checked_setup
from jaxvdbe.training.program import Training

MAZE = vd.envs.gridworld("S" + "." * 998 + "G", max_steps=9)
FORMS = {
    "unrolled": lambda replay, q, n: replay(1, replay(0, q)),
    "fori_loop": lambda replay, q, n: lax.fori_loop(0, 2, replay, q),
    "while_loop": lambda replay, q, n: lax.fori_loop(0, n, replay, q),
    "scan": lambda replay, q, n: lax.scan(lambda q, k: (replay(k, q), None), q, jnp.arange(2))[0],
    "cond": lambda replay, q, n: lax.cond(n > 1, lambda: replay(0, q), lambda: replay(1, q)),
}


class Replaying(vd.Learner):
    form: str = "unrolled"

    def init(self, env):
        return jnp.zeros((env.states, env.actions))

    def row(self, q, env, state):
        return q[state]

    def update(self, q, env, lesson):
        step = lesson.transition

        def replay(k, q):
            return q.at[step.state + k, step.action].add(q[step.next_state + k].max() - 1)

        new = FORMS[self.form](replay, q, step.action)
        return vd.Update(new, new[step.state, step.action] - q[step.state, step.action])


def whole_table_operations(form):
    def runs(key):
        options = {"episodes": 5, "seeds": 8, "record": (), "backend": "xla"}
        return vd.train_grid(key, MAZE, Replaying(form=form), vd.Greedy(), **options)

    text = compile_alone(jax.jit(runs).lower(KEY)).as_text()
    return len(re.findall(r"f32\[(?:8,1000,4|32000)\]\S* (?:copy|select)\(", text))


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="it reads what XLA makes for a CPU")
@pytest.mark.parametrize(
    "form", ["fori_loop", *map(slow, ["unrolled", "while_loop", "scan", "cond"])]
)
def test_xla_touches_a_whole_table_only_to_begin_a_run(form):
    assert whole_table_operations(form) == 1


@pytest.mark.parametrize("form", FORMS)
def test_a_kernel_never_goes_over_a_whole_table(form):
    setup = checked_setup(MAZE, Replaying(form=form), vd.Greedy(), axes=False)
    kernel = kernel_for(Training.checked(MAZE, 5), setup)
    assert not kernel.scratch and "< 4000;" not in kernel.text
