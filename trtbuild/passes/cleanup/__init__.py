"""Passes that shrink the graph without changing what it computes."""
