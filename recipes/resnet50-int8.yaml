# yaml-language-server: $schema=../schemas/recipe.schema.json
# Classification in INT8. Needs: pip install torch transformers scikit-image, and TensorRT or TensorRT-RTX 1.7.
# TORCH_PYTHON may name another Python that has torch and transformers.
version: 1

model:
  export:
    command: ["${TORCH_PYTHON:-python}", resnet50/export.py, "{output}"]
    inputs: [resnet50/export.py]

precision:
  default: int8

calibration:
  samples: {loader: photos.py:resnet50_calibration}

validation:
  samples: {loader: photos.py:resnet50_validation}

acceptance:
  evidence: best-available
  outputs:
    logits: {min_cosine: 0.99, mean_top_k_agreement: 0.8, top_k: 5}
