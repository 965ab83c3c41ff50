"""The Python plugin host, an `IPluginV3` for TensorRT 10 and 11. It launches a `CompiledPlugin`."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from harness.backends.tensorrt.fields import words_from_field
from harness.cuda.compiled_plugin import PLUGIN_NAMES, PLUGIN_VERSION, compiled_from_words
from harness.cuda.launcher import Kernels
from harness.support.arrays import Ints
from harness.support.errors import HarnessError


@cache  # This also keeps the creators alive, which the registry does not.
def register_creators(trt: Any) -> list[Any]:
    """The classes derive from those of the given module, so they are defined here."""

    class Plugin(trt.IPluginV3, trt.IPluginV3OneCore, trt.IPluginV3OneBuild, trt.IPluginV3OneRuntime):  # type: ignore[misc]
        def __init__(self, name: str, words: Ints) -> None:
            for base in Plugin.__bases__:
                base.__init__(self)
            self.words, self.compiled = words, compiled_from_words(words)
            self.plugin_name, self.plugin_version, self.plugin_namespace = name, PLUGIN_VERSION, ""
            self.num_outputs = len(self.compiled.outputs)
            self.kernels: Kernels | None = None
            # TensorRT reads the fields after `get_fields_to_serialize` has returned.
            self.fields = trt.PluginFieldCollection(
                [trt.PluginField("recipe", words, trt.PluginFieldType.INT32)]
            )

        def get_capability_interface(self, kind: Any) -> Any:
            return self

        def clone(self) -> Any:
            return Plugin(self.plugin_name, self.words)

        def attach_to_context(self, context: Any) -> Any:
            return self.clone()

        def get_fields_to_serialize(self) -> Any:
            return self.fields

        def get_output_data_types(self, inputs: Any) -> list[Any]:
            return [trt.DataType(code % 256) for code, _ in self.compiled.outputs]

        def get_output_shapes(self, inputs: Any, shape_inputs: Any, builder: Any) -> list[Any]:
            return [
                trt.DimsExprs([inputs[0][0], *map(builder.constant, shape)])
                for _, shape in self.compiled.outputs
            ]

        def supports_format_combination(self, index: int, tensors: Any, inputs: int) -> bool:
            types, tensor = (
                [*self.compiled.input_types, *(code for code, _ in self.compiled.outputs)],
                tensors[index].desc,
            )
            return len(types) == len(tensors) and (int(tensor.format), int(tensor.type)) == divmod(
                types[index], 256
            )

        def get_workspace_size(self, inputs: Any, outputs: Any) -> int:
            return int(inputs[0].max[0]) * self.compiled.workspace_bytes

        def configure_plugin(self, inputs: Any, outputs: Any) -> None:
            """The compiled plugin fixes every size but the batch, which `enqueue` is told."""

        def on_shape_change(self, inputs: Any, outputs: Any) -> None:
            """As `configure_plugin`."""

        def set_tactic(self, tactic: int) -> None:
            """There is only one."""

        def enqueue(
            self,
            shapes: Any,
            _: Any,
            inputs: Sequence[int],
            outputs: Sequence[int],
            workspace: int,
            stream: int,
        ) -> None:
            self.kernels = self.kernels or Kernels(self.compiled.cubin, self.compiled.launches)
            self.kernels.enqueue([*inputs, *outputs, workspace], shapes[0].dims[0], stream)

    class Creator(trt.IPluginCreatorV3One):  # type: ignore[misc]
        def __init__(self, name: str) -> None:
            super().__init__()
            self.name, self.plugin_version, self.plugin_namespace = name, PLUGIN_VERSION, ""
            self.fields = [trt.PluginField("recipe", np.zeros(0, np.int32), trt.PluginFieldType.INT32)]
            self.field_names = self.collection = trt.PluginFieldCollection(self.fields)

        def create_plugin(self, layer: str, fields: Any, phase: Any) -> Any:
            return Plugin(self.name, words_from_field(trt, fields[0]))

    creators = [Creator(name) for name in PLUGIN_NAMES]
    for creator in creators:
        if not trt.get_plugin_registry().register_creator(creator, ""):
            raise HarnessError(f"TensorRT refused to register the plugin {creator.name}")
    return creators
