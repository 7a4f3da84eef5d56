"""Passes over If, Loop, Scan, sequences and optionals."""
