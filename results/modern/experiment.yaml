name: modern
models:
- name: DEIMv2-Atto
  path: deimv2_atto.onnx
  family: DEIMv2
- name: YOLO26n (rounded)
  path: yolo26n.onnx
  family: YOLO26
- name: YOLOv8n (rounded)
  path: yolov8n.onnx
  family: YOLOv8
- name: YOLOv5n
  path: yolov5n.onnx
  family: YOLOv5
- name: yolox-nano
  family: YOLOX
- name: yolov3-tiny
  family: YOLOv3
- name: yolo-fastest-1.1
  family: Yolo-Fastest
- name: yolo-fastest-1.1-xl
  family: Yolo-Fastest
dataset:
  annotations: coco/annotations/instances_val2017_subset.json
  images: coco/val2017
  decoder: auto
  orientation: auto
postprocess: {}
sweep:
  backend:
  - tensorrt
  precision:
  - fp16
  graph: optimised
  stem: auto
  profile:
  - static
  plugins:
  - attached
  batch:
  - 1
build:
  optimization_level: 0
  timing_cache: true
  jobs: 5
timing:
  cuda_graph:
  - true
  flush_l2:
  - false
  pace_ms:
  - 0.0
  streams:
  - 1
  images: 64
  warmup_seconds: 0.5
  seconds: 3.0
  min_samples: 20
  tolerance: 0.01
  min_seconds: 1.0
timeout:
  trial_seconds: 0.0
  build_seconds: 5.0
  stall_seconds: 900.0
report:
  notebooks:
  - name: default
    parameters: {}
  pictures: 0
quoted:
- model: YOLOv10-N
  source: Wang et al. 2024
  family: YOLOv10
  size: 640x640
  params: 2300000
  gflops: 6.7
  nms: false
  latency_p50_ms: 1.84
  device: T4
  precision: fp16
  batch: 1
  dataset: val2017
  ap: 0.385
- model: YOLOv10-S
  source: Wang et al. 2024
  family: YOLOv10
  size: 640x640
  params: 7200000
  gflops: 21.6
  nms: false
  latency_p50_ms: 2.49
  device: T4
  precision: fp16
  batch: 1
  dataset: val2017
  ap: 0.463
