"""Finding out what the hosts have, and which of their ports reach which."""
