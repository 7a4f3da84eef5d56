"""Passes that remove NonZero and Compress where no shape really depends on the data."""
