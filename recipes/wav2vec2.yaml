# yaml-language-server: $schema=../schemas/recipe.schema.json
# A speech recogniser, judged by its word error rate. Needs: espeak-ng, and pip install torch transformers jiwer scipy
# First run `python wav2vec2/speak.py`, which writes the WAV files.
version: 1

model:
  export: {command: ["${TORCH_PYTHON:-python}", wav2vec2/export.py, "{output}"], inputs: [wav2vec2/export.py]}

precision:
  overrides:
    - {module: wav2vec2.encoder.layers.11.attention, precision: fp32}  # its scores reach -150,000: NaN in FP16

validation:
  samples: {files: wav2vec2/speech, sample_rate: 16000, channels: mono, normalise: true}
  labels: wav2vec2/labels.csv

acceptance:
  evidence: best-available
  dataset:
    - {metric: wav2vec2/metrics.py:wer, better: lower, max_loss: 0.02}
