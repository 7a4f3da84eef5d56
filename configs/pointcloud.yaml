# A point-cloud network in a legacy Keras .h5 file. Its output comes out as [batch, 432, 5].
# `make engine` generates this model with seeded weights.
model: ../models/pointcloud-seeded.h5
profiles:
  - points: {min: [1, 432, 3], opt: [4, 432, 3], max: [16, 432, 3]}
