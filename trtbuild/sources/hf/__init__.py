"""Models of transformers, sentence-transformers and timm, in PyTorch's child."""
