"""The back end for any device: many runs as the lanes of a `vmap`, compiled by XLA.

A *lane* is one run of a `vmap`. XLA is fast on a CPU only when its vectors run across lanes and
tables are changed in place through flat indices, so `for_lanes` rewrites a turn into that form.
"""
