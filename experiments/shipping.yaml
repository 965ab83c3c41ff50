# yaml-language-server: $schema=experiment.schema.json
# The walk-through for a deployment: sizes, precisions and batches. It needs no GPU and no network.
name: shipping
models: [shapes-tiny]
dataset: shapes
sweep:
  size: [96, 128]
  precision: [fp32, fp16]
  batch: [1, 8]
timing: {seconds: 1, warmup_seconds: 0.2}
