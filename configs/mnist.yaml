# A TensorFlow 1 training graph, with the checkpoint beside it. Its input and output are found in the graph,
# and its hard-coded batch of 1 is freed because the profile varies it.
# `make engine` generates this model with seeded weights.
model: ../models/mnist-seeded/graph.pbtxt
profiles:
  - inputs/X: {min: [1, 784], opt: [8, 784], max: [64, 784]}
