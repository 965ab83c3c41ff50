# yaml-language-server: $schema=experiment.schema.json
# The walk-through for a paper: one model at three sizes, and two score thresholds. It needs no GPU and no network.
name: paper
models: [shapes-tiny]
dataset: shapes
sweep:
  size: [64, 96, 128]
postprocess: {score: [0.001, 0.25]}
timing: {seconds: 1, warmup_seconds: 0.2}
