"""What a run is made of: data, with no I/O and no judgement."""
