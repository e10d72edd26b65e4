# yaml-language-server: $schema=../schemas/recipe.schema.json
# INT8 that may cost one point of accuracy. Plain INT8 misses that: try `--set precision.auto=false`.
# It shows the gate, not a gain: a model this small is no faster in INT8.
# First run `python biopsy/make.py`, which needs scikit-learn and credits the data.
version: 1

model:
  path: biopsy/made/model.onnx

precision:
  default: int8
  auto: true

calibration:
  samples: {files: biopsy/made/samples, batch: 4}

validation:
  split: 0.5
  labels: {files: biopsy/made/labels.csv, classes: [benign, malignant]}

acceptance:
  evidence: best-available
  dataset:
    - {metric: accuracy, threshold: 0, max_loss: 0.01}
