"""Sample data, running ONNX files, and comparing a result with the reference that it is handed."""
