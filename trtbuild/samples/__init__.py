"""Inputs to run a graph on: seeded ones, the user's own, and those steered to what the others miss."""
