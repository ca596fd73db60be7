"""Starting agents, talking to them, and keeping the deadlines."""
