"""The task's own measure: predictions, labels, metrics, and pictures of them."""
