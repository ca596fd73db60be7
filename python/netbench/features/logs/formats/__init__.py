"""Parses tracebacks, and the dumps of py-spy, faulthandler and the Flight Recorder."""
