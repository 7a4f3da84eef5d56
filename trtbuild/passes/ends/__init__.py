"""Put `preprocess` before the model and `postprocess` after it, once the model itself is settled."""
