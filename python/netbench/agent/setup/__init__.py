"""The part of `netbench setup` that runs on each host."""
