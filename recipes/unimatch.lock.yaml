# Written by trt-recipe. Commit this file; `trt-recipe tune` searches again.
version: 1
entries:
- target: auto
  variant: default
  evidence: engine
  measured: error at 90% of the thresholds, 0.512 ms on NVIDIA H100 80GB HBM3 with tensorrt-rtx 1.4.0.76
  found_for:
    model: 1666bef6266a092c
    precision: e10808d43975dc40
    samples: 552f26933a2015b8
    thresholds: 9484bec7000d3e3d
  unrolled:
  - /propagation/MatMul_1
  plan:
  - precision: fp32
    reason: rounding here caused 59% of the error
    nodes:
    - /matching/Sub
    blocks:
    - attention at /matching/MatMul
  - precision: fp32
    reason: a narrow product, for which the engine did better in FP32
    blocks:
    - attention at /propagation/MatMul
  - precision: fp32
    reason: rounding here caused 53% of the error
    nodes:
    - /upsampler/ReduceSum
