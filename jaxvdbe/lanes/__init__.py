"""The batching tricks. Everything above this package is written in plain `jax.numpy`.

A *lane* is one run of a `vmap`. XLA is fast on a CPU only when its vectors run across lanes and
tables are touched through flat indices, so `for_lanes` rewrites a step into that form, and
`update_if` makes an update conditional without copying a table.
"""

from jaxvdbe.lanes.compiling import as_one_kernel, compiler_options, fuses_loops, tuned_jit
from jaxvdbe.lanes.flat import in_any_lane
from jaxvdbe.lanes.masking import update_if
from jaxvdbe.lanes.rewriting import for_lanes

__all__ = [
    "as_one_kernel",
    "compiler_options",
    "for_lanes",
    "fuses_loops",
    "in_any_lane",
    "tuned_jit",
    "update_if",
]
