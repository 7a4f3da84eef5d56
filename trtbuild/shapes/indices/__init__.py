"""Demands on integers that a node takes as indices or divisors.

Those that come from the values of the inputs are the data's business. The others follow the sizes, so each
gets an exact demand, or is shown to fit by a bound, or leaves the proof incomplete.
"""
