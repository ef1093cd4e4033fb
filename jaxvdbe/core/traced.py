"""Inputs that JAX is tracing cannot be refused. Where they are impossible, results are NaN."""

from typing import Any

import jax
import jax.numpy as jnp

from jaxvdbe.core.component import Component, fields
from jaxvdbe.core.settings import is_traced


def possible(component: Component) -> Any:
    """Whether all traced fields, also of the components that it holds, would pass their checks.

    It is a plain True if none is traced.
    """
    if not is_traced(component):
        return True
    verdict = component.is_possible()
    for field in fields(component):
        value = getattr(component, field.name)
        if isinstance(value, Component):
            verdict &= possible(value)
        elif "domain" in field.metadata and is_traced(value):
            verdict &= field.metadata["domain"].contains(jnp.asarray(value)).all()
    return verdict


def nan_unless(condition: Any, tree: Any) -> Any:
    """The floats of a pytree, or NaN. It multiplies, so that their derivatives become NaN too."""
    if condition is True:
        return tree
    factor = jnp.where(condition, 1.0, jnp.nan)
    return jax.tree.map(lambda x: x * factor if jnp.issubdtype(x.dtype, jnp.floating) else x, tree)
