"""What to say of a run or a comparison, as plain text that every format shares."""
