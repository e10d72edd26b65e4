# yaml-language-server: $schema=../schemas/recipe.schema.json
# Optical flow, with a small model of Unimatch's design that this project trained: see unimatch/README.md.
version: 1

model:
  path: unimatch/model.onnx

precision:
  default: fp16
  auto: true  # the plan that the search found is in unimatch.lock.yaml

calibration:
  samples:
    inputs:
      left: unimatch/data/calibration/left
      right: unimatch/data/calibration/right

validation:
  samples:
    inputs:
      left: unimatch/data/validation/left
      right: unimatch/data/validation/right

acceptance:
  evidence: best-available  # lets the example finish without a GPU; remove it for an engine that you ship
  outputs:
    flow: {mean_abs: 0.013, p99_abs: 0.1}  # pixels
