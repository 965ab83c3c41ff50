"""Darknet cfg and weights to ONNX, following the AlexeyAB fork."""

from dataclasses import replace

from harness.graph.builder import GraphBuilder, ShapeOnlyBuilder
from harness.graph.parameters import learned_parameters
from harness.graph.shapes import free_sides
from harness.models.darknet.cfg import Section, read_cfg
from harness.models.darknet.dialects import infer_dialect
from harness.models.darknet.layers import LAYERS
from harness.models.darknet.network import Network
from harness.models.darknet.weights import CountedWeights, Weights
from harness.models.model import Model, ModelFiles, Outline
from harness.support.console import warn
from harness.support.errors import InputError, suggest
from harness.support.limits import MAX_SIDE, require_sides
from harness.tasks.boxes.head import Head
from harness.tasks.preprocess import ULTRALYTICS, Preprocess


def model_from_darknet(files: ModelFiles) -> Model:
    network, preprocess = _convert(files, build=True)
    if files.free_size:
        free_sides(network.graph.model)
    graph, flops = network.graph.model, sum(layer.flops for layer in network.layers)
    return Model(graph, preprocess, _head(network), params=learned_parameters(graph.graph), flops=flops)


def outline_from_darknet(files: ModelFiles) -> Outline:
    """Weights are not needed, but are checked if given."""
    network, preprocess = _convert(files, build=files.weights is not None)
    facts = {"format": "darknet", "dialect": network.dialect}
    return Outline(preprocess.shape, tuple(network.layers), {**facts, "classes": _head(network).classes})


def _convert(files: ModelFiles, build: bool) -> tuple[Network, Preprocess]:
    """A first pass only counts, so that a cfg is refused before any of its weights are made."""
    net, *sections = read_cfg(files.path)
    weights = Weights(files.path, files.weights)
    dialect = files.dialect or infer_dialect(files.path, sections, weights)
    if dialect == "yolor":
        net, *sections = (section.with_last_values() for section in (net, *sections))
    width, height = files.size or (net.bounded(key, None, MAX_SIDE, "pixels") for key in ("width", "height"))
    require_sides((width, height), f"{files.path}: its input")
    darknet = Preprocess(width, height, letterbox=bool(net.integer("letter_box", 0)))
    preprocess = replace(
        darknet if dialect == "darknet" else ULTRALYTICS,
        width=width,
        height=height,
        channels=int(net.choice("channels", "", ("1", "3"))),
    )
    network = _filled(Network(ShapeOnlyBuilder(preprocess.shape), CountedWeights(weights), dialect), sections)
    if not network.heads:
        raise InputError(f"{files.path}: there is no [yolo] or [region] section, so this is not a detector")
    for message in network.warnings:
        warn(message)
    network.weights.check()
    if build:
        builder = GraphBuilder(preprocess.shape, files.free_size)
        network = _filled(Network(builder, weights, dialect), sections)
    return network, preprocess


def _filled(network: Network, sections: list[Section]) -> Network:
    for section in sections:
        if section.name not in LAYERS:
            raise section.error(f"is not a supported layer; {suggest(section.name, LAYERS)}")
        section.refuse("dontload", "dontloadscales")
        network.append(section, LAYERS[section.name])
    return network


def _head(network: Network) -> Head:
    sections, grids = zip(*network.heads, strict=True)
    classes = sections[0].integer("classes", 20)
    for section in sections:
        if section.integer("classes", 20) != classes:
            raise section.error(f"must have classes={classes}, like the first head", "classes")
    return Head(grids, classes, _diou_beta(sections[-1]) if network.dialect == "darknet" else None)


def _diou_beta(last: Section) -> float | None:
    """Darknet takes the overlap measure from the last head, and its `greedynms` ignores `beta_nms`."""
    betas = {"default": None, "cornersnms": None, "greedynms": 0.6, "diounms": last.number("beta_nms", 0.6)}
    return betas[last.choice("nms_kind", "default", betas)]
