# yaml-language-server: $schema=../schemas/recipe.schema.json
# A sentence encoder from the Hugging Face hub, exported with LayerNorm as separate nodes. Needs: pip install 'tokenizers<1'
version: 1

model:
  path: hf://Xenova/all-MiniLM-L6-v2/onnx/model.onnx
  shapes:
    input_ids: {min: 1x1, opt: 4x32, max: 8x128}  # the other inputs share these dimensions

precision:
  overrides:
    - {block: layernorm, precision: fp32}

calibration:
  samples: {loader: minilm/sentences.py:calibration}

validation:
  samples: {loader: minilm/sentences.py:validation}

acceptance:
  evidence: best-available
  outputs:
    last_hidden_state: {max_abs: 0.1, min_cosine: 0.9999, mask: {input: attention_mask}}
