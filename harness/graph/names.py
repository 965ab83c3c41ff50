"""How the tensors and nodes of an imported graph are named."""

from typing import Final

INPUT: Final = "input"
MERGED: Final = " & "
"""A node that does the work of several has their names, with this between them."""


def head_name(index: int) -> str:
    return f"head{index}"


def half_name(tensor: str) -> str:
    """Return the name of a tensor's copy in FP16."""
    return f"{tensor}/fp16"


def layer_of(node: str) -> str:
    """Return the source model's name for a node's layer."""
    return node.rpartition("/")[0]
