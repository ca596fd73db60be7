"""The table of options, and its parsers."""
