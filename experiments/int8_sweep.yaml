# What does INT8 gain, and what does it cost? Put about 200 images like those you deploy on, and not from the
# evaluation set, in a folder `calibration` beside this file; or pass --set calibration.images=FOLDER.
# The first run downloads the models and COCO val2017 (1.1 GB).
name: int8_sweep
models:
  - yolov3-tiny
  - yolox-nano
dataset: coco-val2017
calibration:
  images: calibration
  count: 200
  method: [entropy, tensorrt]   # also percentile, minmax, mse. `tensorrt` is skipped where it does not exist
sweep:
  backend: auto
  precision: [fp32, fp16, int8]
  batch: [1, 16]
  profile: dynamic
