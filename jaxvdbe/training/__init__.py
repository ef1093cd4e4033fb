"""One run in plain JAX: the turn, budgets, records and contracts."""
