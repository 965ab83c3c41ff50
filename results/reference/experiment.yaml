name: fp16_sweep
models:
- name: yolov3-tiny
- name: yolo-fastest-1.1
dataset:
  annotations: coco/annotations/instances_val2017_subset.json
  images: coco/val2017
  decoder: auto
postprocess:
  score: 0.001
  iou: 0.6
  max_detections: 300
  multi_label: true
  class_agnostic: false
sweep:
  backend:
  - auto
  precision:
  - fp32
  - fp16
  batch:
  - 1
  - 8
  profile:
  - static
  - min: 1
    opt: 8
    max: 32
  plugins:
  - auto
build:
  optimization_level: 1
  timing_cache: true
  jobs: 12
timing:
  images: 64
  warmup_seconds: 0.5
  samples: 1000
  seconds: 3.0
  min_samples: 20
