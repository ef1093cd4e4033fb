"""The back end for NVIDIA GPUs: the traced turn printed as one kernel, with a thread for each run.

XLA runs a loop on a GPU from outside, as some twenty launches for every turn. Here the loop is
inside the kernel. No rule is written in CUDA: this package knows only JAX's primitives.
"""
