"""The page, and its plots."""
