"""Pure functions of Python stacks, whether `watch` sampled them or a log or a dump holds them."""
