"""All speed work: what masks, rewrites, tiles or prints a run that `training` describes.

Its interface is `choose_backend(program, setup)` and `run(program, runs, backend)`.
`queue.work` is the same work in slices, for a caller that must be able to stop.
"""
