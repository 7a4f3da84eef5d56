"""Rewrites of the graph: one file each, a table that orders them, and a driver."""
