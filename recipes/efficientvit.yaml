# yaml-language-server: $schema=../schemas/recipe.schema.json
# Segmentation whose linear attention overflows FP16. efficientvit/generate.py made the model, with random weights.
# To see the NaN explained: trt-recipe diagnose recipes/efficientvit.yaml --set precision.auto=false
version: 1

model:
  path: efficientvit/model.onnx

precision:
  auto: true

calibration:
  samples: efficientvit/calibration/*.npz

validation:
  samples: efficientvit/validation/*.npz

acceptance:
  evidence: best-available
  outputs:
    logits: {max_abs: 0.02}
