# A trained detector, from camera frames to boxes. Then: trtbuild run build/detr PICTURES
# Its backbone needs the extra timm: make engine CONFIG=detr.yaml EXTRAS=timm
model: hf://facebook/detr-resnet-50
dims: {batch: [1, 1, 2], height: [240, 480, 1080], width: [320, 640, 1920]}  # of the frames
preprocess: {resize: [600, 800]}  # the rest is from the model's image processor
postprocess:
  detections: {head: detr, score: 0.9}
precision: fp16
