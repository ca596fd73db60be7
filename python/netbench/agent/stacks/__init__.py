"""Samples the Python stacks of a running job for `watch`, on Linux."""
