"""Runs and comparisons for other programs."""
