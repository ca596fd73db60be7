"""Reads the stacks in logs, and the dumps of py-spy, faulthandler and PyTorch's Flight Recorder."""
