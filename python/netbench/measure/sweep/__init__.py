"""Series of message sizes."""
