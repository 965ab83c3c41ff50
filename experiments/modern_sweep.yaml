# yaml-language-server: $schema=experiment.schema.json
# Today's detectors, from their checkpoints. It needs the extras ultralytics and transformers.
# Ultralytics' models are under the AGPL-3.0.
name: modern_sweep
models: [yolov8n, yolov8s, yolo11n, yolo11s, yolo26n, yolo26s, detr-resnet-50]
dataset: coco-val2017
sweep:
  backend: auto
  precision: fp16
  batch: [1, 8]
