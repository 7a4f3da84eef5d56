"""PyTorch: exported programs, TorchScript and modules."""
