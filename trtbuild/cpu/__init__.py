"""Run a graph in ONNX Runtime, with real rounding. The only importer of it and of Polygraphy."""
