"""Writes commands that start a job on the right links. The user appends their own program."""
