"""Which of optax's optimisers can be used."""

from typing import Any

import jax
import jax.numpy as jnp

from jaxvdbe.core.errors import Refusal


def check_optimizer(make: Any) -> None:
    """Refuse unless `make()` is an optimiser that steps from gradients and parameters alone."""

    def one_step() -> Any:
        optimizer, parameters = make(), jnp.zeros(2)
        if not hasattr(optimizer, "update"):
            raise Refusal("optimizer must be an optax optimiser, such as optax.adam(0.1)")
        state = optimizer.init(parameters)
        try:
            return optimizer.update(parameters, state, parameters)[0]
        except TypeError as error:
            if "required keyword-only argument" not in str(error):
                raise
            raise Refusal(
                "this optimizer needs the loss itself, as lbfgs and polyak_sgd do, and only noisy "
                "gradients are at hand: use one such as optax.adam or optax.sgd"
            ) from None

    jax.eval_shape(one_step)
