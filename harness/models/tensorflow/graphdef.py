"""A frozen GraphDef, from its image placeholder to its TFLite_Detection_PostProcess node."""

import re
from collections import Counter
from collections.abc import Mapping
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Any

import numpy as np

from harness.models.reading import naming_file, read_model_file
from harness.models.tensorflow.graphdef_format import UINT8, parse_nodes, read_attributes
from harness.models.tensorflow.graphdef_operators import OPERATORS, Call
from harness.models.tensorflow.network import Network, Tensor
from harness.models.tensorflow.ssd import OPERATOR, Ssd
from harness.support.errors import InputError
from harness.support.limits import MAX_FAN, MAX_LINKS, require_within


@np.errstate(all="ignore")  # Weights are checked once they are folded.
def read_graphdef(path: Path) -> Ssd:
    data = read_model_file(path, "a GraphDef")
    with naming_file(path):
        *nodes, last = _ancestors({node.name: node for node in parse_nodes(data)})
        images = [node for node in nodes if node.op == "Placeholder"]
        if len(images) != 1:
            raise InputError(f"it should have one placeholder, the image, but has {len(images)}")
        image = read_attributes(images[0])
        net = Network(image.get("shape", []), len(data))
        results = {images[0].name: [net.input]}
        readers = Counter(name for node in (*nodes, last) for name, _ in _sources(node))

        def inputs(node: Any) -> list[Tensor]:
            sources = _sources(node)
            for name, index in sources:
                if not 0 <= index < len(results[name]):
                    raise InputError(f"the node '{node.name}' reads '{name}:{index}', which is not computed")
            return [results[name][index] for name, index in sources]

        for node in (node for node in nodes if node.op != "Placeholder"):
            net.graph.enter(node.name, node.op)
            attributes = read_attributes(node)
            if attributes.get("data_format", "NHWC") != "NHWC":
                raise InputError(f"the {node.op} '{node.name}' is not NHWC")
            result = OPERATORS[node.op](net, Call(inputs(node), attributes, name=node.name))
            outputs = result if isinstance(result, list) else [result]
            results[node.name] = [y.read_by(readers[node.name]) for y in outputs]
        raw = ((0.0, 0.0, 0.0), (1.0, 1.0, 1.0)) if image.get("dtype") == UINT8 else ()
        return Ssd("graphdef", net, inputs(last), read_attributes(last), *raw)


def _sources(node: Any) -> list[tuple[str, int]]:
    """Return the node and output of each input, leaving out those that only order the execution."""
    parts = [text.partition(":") for text in node.input if not text.startswith("^")]
    for name, _, index in parts:
        if not re.fullmatch("[0-9]{0,9}", index):
            raise InputError(f"the node '{node.name}' reads '{name}:{index[:20]}', which is not computed")
    return [(name, int(index or 0)) for name, _, index in parts]


def _ancestors(nodes: Mapping[str, Any]) -> list[Any]:
    """Return the operator's node and all that it depends on, each after its inputs."""
    pending = [name for name, node in nodes.items() if node.op == OPERATOR]
    if len(pending) != 1:
        raise InputError(
            f"it should have one {OPERATOR} node, as from export_tflite_ssd_graph.py, not {len(pending)}"
        )
    needs: dict[str, list[str]] = {}
    links = 0
    while pending:
        node = nodes[pending.pop()]
        if node.name in needs:
            continue
        links += len(node.input) + 1
        require_within(f"'{node.name}' has", len(node.input), MAX_FAN, "inputs")
        require_within("its nodes have", links, MAX_LINKS, "inputs and outputs")
        if node.op in ("Variable", "VariableV2", "VarHandleOp", "ReadVariableOp"):
            raise InputError(f"it is not frozen: '{node.name}' is a variable")
        if node.op not in (*OPERATORS, OPERATOR, "Placeholder"):
            raise InputError(f"unknown operator {node.op} (node '{node.name}')")
        needs[node.name] = [name for name, _ in _sources(node)]
        for name in needs[node.name]:
            if name not in nodes:
                raise InputError(f"the node '{node.name}' reads '{name}', which does not exist")
            if name not in needs:
                pending.append(name)
    try:
        return [nodes[name] for name in TopologicalSorter(needs).static_order()]
    except CycleError as error:
        raise InputError(f"the node '{error.args[1][0]}' depends on itself") from None
