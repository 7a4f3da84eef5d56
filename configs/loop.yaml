# A SavedModel of a tf.function whose loop count follows the input's size, and whose output is a scalar.
# `make engine` generates this model.
model: ../models/loop-seeded
profiles:
  - x: {min: [1, 12], opt: [3, 12], max: [4, 48]}
