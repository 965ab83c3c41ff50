"""Train the embedded `shapes-tiny` detector and write its Darknet weights beside its cfg.

    pip install torch
    python tools/train_shapes.py

It trains on the CPU, on scenes whose seeds lie outside the evaluation set.
"""

import argparse
import struct
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from harness.data import scenes
from harness.models.darknet.cfg import Section, read_cfg
from harness.tasks.preprocess import Preprocess, tensor_from_image

CFG = Path(__file__).parent.parent / "harness/models/embedded/shapes-tiny.cfg"
BATCH = 32


class Network(nn.Module):
    """The few kinds of Darknet layer that the cfg uses."""

    def __init__(self, sections: list[Section]) -> None:
        super().__init__()
        self.sections = sections
        self.blocks = nn.ModuleList()
        widths: list[int] = []
        for section in sections:
            width, block = widths[-1] if widths else 3, nn.Sequential()
            if section.name == "convolutional":
                filters, size = section.integer("filters"), section.integer("size")
                normalise = section.integer("batch_normalize", 0)
                stride = section.integer("stride")
                block.append(nn.Conv2d(width, filters, size, stride, size // 2, bias=not normalise))
                if normalise:
                    block.extend([nn.BatchNorm2d(filters), nn.LeakyReLU(0.1)])
                width = filters
            elif section.name == "maxpool":
                block.append(nn.MaxPool2d(2))
            elif section.name == "upsample":
                block.append(nn.Upsample(scale_factor=2))
            elif section.name == "route":
                width = sum(widths[index] for index in section.integers("layers"))
            widths.append(width)
            self.blocks.append(block)

    def forward(self, x: Tensor) -> list[tuple[Section, Tensor]]:
        outputs, heads = [], []
        for section, block in zip(self.sections, self.blocks, strict=True):
            if section.name == "route":
                x = torch.cat([outputs[index] for index in section.integers("layers")], dim=1)
            elif section.name == "shortcut":
                x = x + outputs[section.integers("from")[0]]
            elif section.name == "yolo":
                heads.append((section, x))
            x = block(x)
            outputs.append(x)
        return heads

    def darknet_weights(self, seen: int) -> bytes:
        values = []
        for block in self.blocks:
            if len(block) and isinstance(block[0], nn.Conv2d):
                if len(block) > 1:
                    values += [block[1].bias, block[1].weight, block[1].running_mean, block[1].running_var]
                else:
                    values.append(block[0].bias)
                values.append(block[0].weight)
        floats = torch.cat([value.detach().flatten() for value in values]).numpy().astype("<f4")
        return struct.pack("<3iQ", 0, 2, 5, seen) + floats.tobytes()


def make_examples(count: int, size: int) -> tuple[Tensor, list[Tensor]]:
    """Return network inputs, and for each its shapes as class, centre x, centre y, width, height."""
    images, truths = torch.empty(count, 3, size, size, dtype=torch.half), []
    for index in range(count):
        image, shapes = scenes.draw_scene(scenes.COUNT + index)
        images[index] = torch.from_numpy(tensor_from_image(image, Preprocess(size, size)))
        scale = np.array([size / image.shape[1], size / image.shape[0]] * 2)
        rows = [(label, *((x + w / 2, y + h / 2, w, h) * scale)) for label, (x, y, w, h) in shapes]
        truths.append(torch.tensor(rows, dtype=torch.float32))
    return images, truths


def head_loss(section: Section, raw: Tensor, owner: Tensor, truth: Tensor, size: int) -> Tensor:
    """Make each anchor of about a shape's size, in the cell of its centre, responsible for it."""
    anchors = torch.tensor(section.numbers("anchors")).view(-1, 2)[section.integers("mask")]
    batch, _, grid, _ = raw.shape
    raw = raw.reshape(batch, len(anchors), -1, grid, grid)
    log_ratio = (truth[:, None, 3:] / anchors).log()
    shape, slot = (log_ratio.abs().amax(dim=2) < 0.45).nonzero(as_tuple=True)
    centre = truth[shape, 1:3] * grid / size
    cell = centre.long()
    chosen = raw[owner[shape], slot, :, cell[:, 1], cell[:, 0]]

    scale = section.number("scale_x_y", 1)
    offset = chosen[:, :2].sigmoid() * scale - (scale - 1) / 2
    miss = (offset - (centre - cell)) * size / grid / truth[shape, 3:]
    box = miss.abs().sum() + (chosen[:, 2:4] - log_ratio[shape, slot]).abs().sum()
    present = torch.zeros(batch, len(anchors), grid, grid)
    present[owner[shape], slot, cell[:, 1], cell[:, 0]] = 1
    classes = functional.one_hot(truth[shape, 0].long(), section.integer("classes")).float()
    entropy = functional.binary_cross_entropy_with_logits
    scores = entropy(raw[:, :, 4], present, reduction="sum") + entropy(
        chosen[:, 5:], classes, reduction="sum"
    )
    return (4 * box + scores) / batch


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=4000)
    parser.add_argument("--scenes", type=int, default=12000)
    parser.add_argument("--out", type=Path, default=CFG.with_suffix(".weights"))
    options = parser.parse_args()

    torch.manual_seed(0)
    net, *layers = read_cfg(CFG)
    size = net.integer("width")
    images, truths = make_examples(options.scenes, size)
    network = Network(layers).to(memory_format=torch.channels_last)
    optimizer = torch.optim.AdamW(network.parameters(), weight_decay=0.02)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 6e-3, total_steps=options.steps, pct_start=0.1)
    for step in range(options.steps):
        picks = torch.randint(options.scenes, (BATCH,)).tolist()
        inputs = images[picks][:, torch.randperm(3)].float().contiguous(memory_format=torch.channels_last)
        truth = torch.cat([truths[pick] for pick in picks])
        owner = torch.repeat_interleave(torch.tensor([len(truths[pick]) for pick in picks]))
        loss = sum(head_loss(section, raw, owner, truth, size) for section, raw in network(inputs))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
        if step % 200 == 0:
            print(f"step {step}: loss {loss.item():.3f}", flush=True)
    options.out.write_bytes(network.darknet_weights(seen=options.steps * BATCH))


if __name__ == "__main__":
    main()
