"""Integer expressions of the input sizes: their algebra, their bounds and their text."""
