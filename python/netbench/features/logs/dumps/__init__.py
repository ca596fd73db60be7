"""Compares the stacks and the Flight Recorder dumps of a job's ranks."""
