"""Load an engine and run it on a GPU."""
