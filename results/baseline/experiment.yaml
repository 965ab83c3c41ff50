name: baseline_sweep
models:
- name: yolov3-tiny
dataset:
  annotations: coco/annotations/instances_val2017_subset.json
  images: coco/val2017
  limit: 4800
  decoder: auto
calibration:
  images: coco/train2017
  held_out: true
  count: 200
  method:
  - entropy
  percentile: 99.999
  budget: 0.01
  equalise: true
  split_activations: auto
postprocess:
  score: 0.001
  iou: 0.6
  max_detections: 300
  multi_label: true
  class_agnostic: false
sweep:
  backend:
  - tensorrt
  - onnxruntime-cuda
  precision:
  - fp32
  - fp16
  - int8
  batch:
  - 8
  profile:
  - static
  plugins:
  - attached
  size:
  - 416x416
build:
  optimization_level: 1
  timing_cache: true
  jobs: 6
timing:
  images: 64
  warmup_seconds: 0.5
  seconds: 3.0
  min_samples: 20
  tolerance: 0.01
  min_seconds: 1.0
  cuda_graph:
  - true
  flush_l2:
  - false
  pace_ms:
  - 0.0
  streams:
  - 1
report:
  notebooks:
  - name: default
    parameters: {}
  pictures: 100
