"""Four users' models, with seeded weights. Each module has `write(path)`."""
