"""Runs and comparisons on one screen."""
