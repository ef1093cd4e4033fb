"""Derivatives of learning: of its expected return, and of the likelihood of behaviour."""
