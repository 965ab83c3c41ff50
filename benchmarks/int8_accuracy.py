"""INT8 on the CPU with the defaults, beside FP32 and ONNX Runtime's quantiser.

Targets: within 0.01 of FP32's AP, with 70% of the multiply-adds in INT8. The exit status is 1 on a miss.
"""

import argparse
import sys
import tempfile
from pathlib import Path
from typing import Any

import onnxruntime
from onnxruntime import quantization

import harness
from benchmarks.planning import ap_of, make_plan
from harness.backends.onnxruntime import SessionDetector
from harness.data.calibration import find_calibration_images
from harness.data.dataset import Dataset
from harness.experiment.loading import load_experiment
from harness.graph.names import INPUT
from harness.models.formats import load_model
from harness.planning.plan import PlannedTrial
from harness.support.files import write_json
from harness.tasks.preprocess import input_batches

MODELS = ("yolov3-tiny", "yolo-fastest-1.1-xl", "yolox-nano", "ssd-mobilenet-v1")


def with_onnxruntime(trial: PlannedTrial, dataset: Dataset, images: Path, method: str) -> float | None:
    """Symmetric, per channel, every convolution. It holds all activations in memory, so it gets 64 images."""
    batches = (
        {INPUT: batch}
        for batch in input_batches(find_calibration_images(images, 64).files, trial.pipeline.preprocess)
    )

    class Reader(quantization.CalibrationDataReader):
        def get_next(self) -> Any:
            return next(batches, None)

    with tempfile.TemporaryDirectory() as folder:
        source, target = Path(folder) / "fp32.onnx", Path(folder) / "int8.onnx"
        source.write_bytes(load_model(trial.files).graph.SerializeToString())
        quantization.quantize_static(
            source,
            target,
            Reader(),
            op_types_to_quantize=["Conv"],
            per_channel=True,
            calibrate_method=quantization.CalibrationMethod[method],
            extra_options={"ActivationSymmetric": True},
        )
        detector = SessionDetector(target.read_bytes(), trial.pipeline)
    return ap_of(detector, trial, dataset)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("annotations", "images", "calibration"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--out", type=Path, default=Path("results/reference/int8_accuracy.json"))
    options = parser.parse_args()

    experiment = {
        "models": list(MODELS),
        "dataset": {"annotations": options.annotations, "images": options.images},
        "calibration": {"images": options.calibration},
        "sweep": {"backend": "onnxruntime", "precision": ["fp32", "int8"]},
        "timing": {"images": 1, "warmup_seconds": 0, "samples": 1},
    }
    with tempfile.TemporaryDirectory() as folder:
        rows = harness.run(experiment, folder, report=False).to_dicts()
    plan, table = make_plan(load_experiment(experiment, ["sweep.graph=exported"])), {}
    for trial, exact, int8 in zip(plan.trials[::2], rows[::2], rows[1::2], strict=True):
        table[exact["model"]] = {
            "fp32": exact["ap"],
            "int8": int8["ap"],
            "int8_mac_share": int8["int8_mac_share"],
            **{
                name: with_onnxruntime(trial, plan.dataset, options.calibration, name)
                for name in ("MinMax", "Percentile")
            },
        }
        print(exact["model"], table[exact["model"]], flush=True)
    conditions = {
        "device": rows[0]["device"],
        "onnxruntime": onnxruntime.__version__,
        "images": rows[0]["images"],
    }
    write_json(options.out, {**conditions, "ap": table})
    sys.exit(any(row["fp32"] - row["int8"] > 0.01 or row["int8_mac_share"] < 0.7 for row in table.values()))


if __name__ == "__main__":
    main()
