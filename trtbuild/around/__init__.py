"""What stands around the model in a graph: how it is described and recognized, and the same in NumPy."""
