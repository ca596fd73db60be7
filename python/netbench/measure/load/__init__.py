"""Steady traffic on links: the one runner, and the tests that are built on it."""
