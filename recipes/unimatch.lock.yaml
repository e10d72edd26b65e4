# Written by trt-recipe. Commit this file; `trt-recipe tune` searches again.
version: 1
entries:
- target: auto
  variant: default
  evidence: emulation
  measured: error at 62% of the thresholds
  found_for:
    model: 1666bef6266a092c
    precision: e10808d43975dc40
    samples: 552f26933a2015b8
    thresholds: 5af790bb9e64fbec
  plan:
  - precision: fp32
    reason: rounding here caused 56% of the error
    nodes:
    - /matching/Sub
    blocks:
    - attention at /matching/MatMul
