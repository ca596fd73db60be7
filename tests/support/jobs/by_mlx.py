"""Sums 8 MiB over the ranks of MLX's ring backend, and prints the result."""

import mlx.core as mx

group = mx.distributed.init(True, "ring")
total = mx.distributed.all_sum(mx.ones(2 << 20))
print(f"rank {group.rank()} has sum {total.min().item():.0f}", flush=True)
