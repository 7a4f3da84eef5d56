"""TensorFlow and Keras. Every reader gives a `Program`, which is frozen and handed to tf2onnx."""
