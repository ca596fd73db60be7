"""Showing runs: `views` decide what to say, and `terminal`, `html` and `export` how."""
