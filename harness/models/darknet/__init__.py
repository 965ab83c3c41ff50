"""Darknet cfg and weights to ONNX, following the AlexeyAB fork."""

from harness.detect.head import Head
from harness.detect.preprocess import Preprocess
from harness.errors import InputError, suggest
from harness.models.darknet.cfg import Section, read_cfg
from harness.models.darknet.layers import LAYERS
from harness.models.darknet.network import Network
from harness.models.darknet.weights import Weights
from harness.models.graph import Graph
from harness.models.model import Model, ModelFiles


def model_from_darknet(files: ModelFiles) -> Model:
    net, *sections = read_cfg(files.path)
    preprocess = Preprocess(
        width=net.integer("width", minimum=1),
        height=net.integer("height", minimum=1),
        channels=int(net.choice("channels", "", ("1", "3"))),
        letterbox=bool(net.integer("letter_box", 0)),
    )
    network = Network(Graph(preprocess.shape), Weights(files.path, files.weights))
    for index, section in enumerate(sections):
        if section.name not in LAYERS:
            raise section.error(f"is not a supported layer; {suggest(section.name, LAYERS)}")
        section.refuse("dontload")
        network.graph.scope = f"{index}_{section.name}"
        network.outputs.append(LAYERS[section.name](network, section))
    if not network.heads:
        raise InputError(f"{files.path}: there is no [yolo] or [region] section, so this is not a detector")
    network.weights.check()
    return Model(network.graph.model, preprocess, _head(network))


def _head(network: Network) -> Head:
    sections, grids = zip(*network.heads, strict=True)
    classes = sections[0].integer("classes", 20)
    for section in sections:
        if section.integer("classes", 20) != classes:
            raise section.error(f"must have classes={classes}, like the first head", "classes")
    return Head(grids, classes, _diou_beta(sections[-1]))


def _diou_beta(last: Section) -> float | None:
    """Darknet takes the overlap measure from the last head, and its `greedynms` ignores `beta_nms`."""
    betas = {"default": None, "cornersnms": None, "greedynms": 0.6, "diounms": last.number("beta_nms", 0.6)}
    return betas[last.choice("nms_kind", "default", betas)]
