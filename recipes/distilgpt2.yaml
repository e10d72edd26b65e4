# yaml-language-server: $schema=../schemas/recipe.schema.json
# A decoder with a key-value cache. Needs: pip install torch transformers 'tokenizers<1'
version: 1

model:
  export: {command: ["${TORCH_PYTHON:-python}", distilgpt2/export.py, "{output}"], inputs: [distilgpt2/export.py]}
  dims:
    - {batch: 1, tokens: 1, past: {min: 1, opt: 128, max: 1023}}  # decode, which is timed
    - {batch: 1, tokens: {min: 1, opt: 32, max: 128}, past: 0}  # prefill

precision:
  io: {"past.*": fp16, "present.*": fp16}

calibration:
  samples: {loader: distilgpt2/steps.py:calibration}

validation:
  samples: {loader: distilgpt2/steps.py:validation}
  feedback: {"present.*": "past.*"}
  steps: 32

acceptance:
  evidence: best-available
  outputs:
    logits: {max_kl: 0.01}
    "present.*": {rel_l2: 0.02}
