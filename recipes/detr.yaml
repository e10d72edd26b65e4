# yaml-language-server: $schema=../schemas/recipe.schema.json
# Object detection. Needs: pip install torch transformers scikit-image
# TORCH_PYTHON may name another Python that has torch and transformers.
version: 1

model:
  export:
    command: ["${TORCH_PYTHON:-python}", detr/export.py, "{output}"]
    inputs: [detr/export.py]

calibration:
  samples: {loader: photos.py:detr_calibration}

validation:
  samples: {loader: photos.py:detr_validation}

acceptance:
  evidence: best-available
  outputs:
    # Most of the 100 boxes are "no object" and move freely, so max_abs would fail a good engine.
    pred_boxes:
      min_box_agreement: 1.0
      boxes: {logits: logits, min_score: 0.7, min_iou: 0.95}
