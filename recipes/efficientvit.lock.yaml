# Written by trt-recipe. Commit this file; `trt-recipe tune` searches again.
version: 1
entries:
- target: auto
  variant: default
  evidence: engine
  measured: error at 14% of the thresholds, 0.138 ms on NVIDIA H100 80GB HBM3 with tensorrt-rtx 1.4.0.76
  found_for:
    model: d3c31685aa9b3561
    precision: e10808d43975dc40
    samples: 7e7f85fd6aebf9f0
    thresholds: 328a157f9056d74e
  plan:
  - precision: fp32
    reason: 'overflow: /backbone/stages.2/op_list.1/context_module/main/MatMul_output_0 reaches 2.01e+05'
    blocks:
    - linear-attention at /backbone/stages.2/op_list.1/context_module/main/MatMul
  - precision: fp32
    reason: 'overflow: /backbone/stages.2/op_list.2/context_module/main/MatMul_output_0 reaches 1.53e+05'
    blocks:
    - linear-attention at /backbone/stages.2/op_list.2/context_module/main/MatMul
  - precision: fp32
    reason: 'overflow: /backbone/stages.3/op_list.1/context_module/main/MatMul_output_0 reaches 1.93e+05'
    blocks:
    - linear-attention at /backbone/stages.3/op_list.1/context_module/main/MatMul
