"""The one learning loop: a step, a run of episodes, and a grid of runs."""
