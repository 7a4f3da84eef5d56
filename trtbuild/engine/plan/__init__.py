"""What the builder made of a graph: its kernels, their bytes, and advice."""
