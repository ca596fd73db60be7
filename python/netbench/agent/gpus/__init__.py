"""Reads and tests the GPUs inside a host."""
