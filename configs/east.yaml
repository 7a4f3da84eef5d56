# The EAST text detector (ResNet-50) as a frozen TensorFlow graph.
# `make engine` generates this model with seeded weights: it builds like a trained one, but detects nothing.
# For a trained one, change `path`; the tensor names are those of the published checkpoint.
model:
  path: ../models/east-seeded.pb
  inputs: [input_images]
  outputs:
    - feature_fusion/Conv_7/Sigmoid # score
    - feature_fusion/Conv_8/Sigmoid # distances to the box's sides
    - feature_fusion/Conv_9/Sigmoid # angle
  opset: 10
profiles:
  # EAST cannot run at 1200, so the build lowers the maximum to the nearest side that runs, and says so.
  # With `pad: true` every side in the range runs.
  - input_images: {min: [1, 320, 320, 3], opt: [1, 640, 640, 3], max: [1, 1200, 1200, 3]}
data:
  ranges: {input_images: [0, 255]}
