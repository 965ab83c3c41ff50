"""Darknet's layers as plain loops in float64, on one image. It shares no code with the importer."""

import numpy as np


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def shares(x):
    return x / (1e-4 + x.sum(axis=0))


ACTIVATIONS = {
    "linear": lambda x: x,
    "relu": lambda x: np.maximum(x, 0),
    "relu6": lambda x: np.clip(x, 0, 6),
    "leaky": lambda x: np.where(x > 0, x, 0.1 * x),
    "revleaky": lambda x: np.where(x > 0, x, 0.1 * x),
    "relie": lambda x: np.where(x > 0, x, 0.01 * x),
    "ramp": lambda x: x * (x > 0) + 0.1 * x,
    "elu": lambda x: np.where(x >= 0, x, np.exp(x) - 1),
    "selu": lambda x: 1.0507 * np.where(x >= 0, x, 1.6732 * (np.exp(x) - 1)),
    "lhtan": lambda x: np.select([x < 0, x > 1], [0.001 * x, 1 + 0.001 * (x - 1)], x),
    "stair": lambda x: np.floor(x / 2) + np.where(np.floor(x) % 2, x - np.floor(x), 0),
    "logistic": sigmoid,
    "sigmoid": sigmoid,
    "loggy": lambda x: 2 * sigmoid(x) - 1,
    "tanh": np.tanh,
    "hardtan": lambda x: np.clip(x, -1, 1),
    "swish": lambda x: x * sigmoid(x),
    "silu": lambda x: x * sigmoid(x),
    "mish": lambda x: x * np.tanh(np.log1p(np.exp(x))),
    "hard_mish": lambda x: np.select([x > 0, x > -2], [x, x * x / 2 + x], 0),
    "gelu": lambda x: 0.5 * x * (1 + np.tanh(0.797885 * x + 0.035677 * x**3)),
    "plse": lambda x: np.select([x < -4, x > 4], [0.01 * (x + 4), 1 + 0.01 * (x - 4)], 0.125 * x + 0.5),
    "softplus": lambda x: np.log1p(np.exp(x)),
    "hardsigmoid": lambda x: np.clip(x / 6 + 0.5, 0, 1),
    "hardswish": lambda x: x * np.clip(x / 6 + 0.5, 0, 1),
    "normalize_channels": lambda x: shares(np.maximum(x, 0)),
    "normalize_channels_softmax": lambda x: shares(np.exp(x)),
    "normalize_channels_softmax_maxval": lambda x: shares(np.exp(x - x.max(axis=0))),
}


class Reference:
    """Runs sections as they are added, inventing their weights, and keeps the cfg and both weights files."""

    def __init__(self, image, seed=0, dialect="darknet"):
        self.rng, self.dialect, self.image = np.random.default_rng(seed), dialect, image
        self.outputs, self.binary, self.text, self.kernels = [], [], [], {}
        channels, height, width = image.shape
        self.cfg = f"[net]\nwidth={width}\nheight={height}\nchannels={channels}\n"

    @property
    def x(self):
        return self.outputs[-1] if self.outputs else self.image.astype(np.float64)

    def add(self, name, **keys):
        keys = {key.rstrip("_"): value for key, value in keys.items()}
        self.cfg += f"[{name}]\n"
        for key, value in keys.items():
            self.cfg += f"{key}={','.join(map(str, value)) if isinstance(value, list) else value}\n"
        activation = keys.pop("activation", "logistic" if "conv" in name else "linear")
        if (name, self.dialect) == ("shortcut", "yolor"):
            activation = "linear"
        if "from" in keys:
            keys["sources"] = [self.outputs[index] for index in np.atleast_1d(keys.pop("from"))]
        self.outputs.append(ACTIVATIONS[activation](getattr(self, name)(**keys)))
        return self

    def draw(self, *shape, spread=0.3):
        return self.rng.normal(0, spread, shape).astype(np.float32)

    def store(self, *arrays):
        self.binary += arrays
        self.text += arrays

    def statistics(self, count):
        variance = self.rng.uniform(0.005, 1, count).astype(np.float32)
        return self.draw(count), np.sqrt(variance) + self.draw(count, spread=0.01), self.draw(count), variance

    def normalise(self, x, statistics):
        beta, gamma, mean, variance = (part[:, None, None].astype(np.float64) for part in statistics)
        epsilon = {"darknet": 1e-5, "yolor": 1e-4, "yolov5": 1e-3}[self.dialect]
        return gamma * (x - mean) / np.sqrt(variance + epsilon) + beta

    def weights(self, shape, count, normalised, flipped=0):
        kernel = self.draw(*shape, spread=(np.prod(shape) / count) ** -0.5)
        stored = kernel.reshape(count, -1).T if flipped else kernel
        rest = self.statistics(count) if normalised else [self.draw(count)]
        self.binary += [*rest, stored]
        self.text += [stored, rest[1], rest[0], *rest[2:]] if normalised else [stored, *rest]
        self.kernels[len(self.outputs)] = kernel, rest
        return kernel, rest

    def finish(self, y, rest):
        return self.normalise(y, rest) if len(rest) == 4 else y + rest[0][:, None, None]

    def convolutional(self, filters=1, size=1, stride=1, groups=1, pad=0, padding=0, dilation=1, **keys):
        x, depth = self.x, len(self.x) // groups
        if "share_index" in keys:
            kernel, rest = self.kernels[keys["share_index"] % len(self.outputs)]
        else:
            flags = keys.get("batch_normalize"), keys.get("flipped")
            kernel, rest = self.weights((filters, depth, size, size), filters, *flags)
        p = padding if not pad else (size - 1) // 2 if self.dialect == "yolov5" else size // 2
        down, across = keys.get("stride_y", stride), keys.get("stride_x", stride)
        y = np.zeros(
            (filters, (x.shape[1] + 2 * p - size) // down + 1, (x.shape[2] + 2 * p - size) // across + 1)
        )
        dilation = dilation if size > 1 else 1
        x = np.pad(x, [(0, 0), *[(p * dilation,) * 2] * 2])
        for f, row, column in np.ndindex(y.shape):
            first = f // (filters // groups) * depth
            window = x[first : first + depth, row * down :: dilation, column * across :: dilation]
            y[f, row, column] = (window[:, :size, :size] * kernel[f]).sum()
        return self.finish(y, rest)

    def deconvolutional(self, filters=1, size=1, stride=1, pad=0, padding=0, batch_normalize=0):
        x, p = self.x, size // 2 if pad else padding
        kernel, rest = self.weights((len(x), filters, size, size), filters, batch_normalize)
        y = np.zeros((filters, *((side - 1) * stride + size for side in x.shape[1:])))
        for c, row, column in np.ndindex(x.shape):
            y[:, row * stride :, column * stride :][:, :size, :size] += x[c, row, column] * kernel[c]
        return self.finish(y[:, p : y.shape[1] - p, p : y.shape[2] - p], rest)

    def batchnorm(self):
        beta, gamma, mean, variance = statistics = self.statistics(len(self.x))
        self.binary += statistics
        self.text += gamma, beta, mean, variance
        return self.normalise(self.x, statistics)

    def pool(self, reduce, size, stride=1, **keys):
        x, total = self.x, keys.get("padding", size - 1)
        down, across = keys.get("stride_y", stride), keys.get("stride_x", stride)
        if self.dialect != "darknet":
            total = (size - 1) // 2 * 2
            x = np.pad(x, [(0, 0), (0, 1), (0, 1)]) if (size, stride) == (2, 1) else x
        y = np.zeros(
            (len(x), (x.shape[1] + total - size) // down + 1, (x.shape[2] + total - size) // across + 1)
        )
        for c, row, column in np.ndindex(y.shape):
            top, left = row * down - total // 2, column * across - total // 2
            y[c, row, column] = reduce(x[c, max(top, 0) : top + size, max(left, 0) : left + size])
        return y

    def maxpool(self, maxpool_depth=0, out_channels=1, **keys):
        if maxpool_depth:
            return np.stack([self.x[first::out_channels].max(axis=0) for first in range(out_channels)])
        return self.pool(np.max, **keys)

    def local_avgpool(self, **keys):
        return self.pool(np.mean, **keys)

    def avgpool(self):
        return self.x.mean(axis=(1, 2), keepdims=True)

    def upsample(self, stride=2, scale=1):
        if stride < 0:
            return scale * sum(self.x[:, dy::-stride, dx::-stride] for dy, dx in np.ndindex(-stride, -stride))
        return scale * self.x.repeat(stride, 1).repeat(stride, 2)

    def reorg(self, stride=2):
        if self.dialect != "darknet":
            return self.Focus()
        (channels, height, width), flat = self.x.shape, self.x.ravel()
        y, depth = np.zeros(self.x.shape), channels // stride**2
        for k, row, column in np.ndindex(y.shape):
            dy, dx = divmod(k // depth, stride)
            y[k, row, column] = flat[
                column * stride + dx + width * stride * (row * stride + dy + height * stride * (k % depth))
            ]
        return y.reshape(channels * stride**2, height // stride, width // stride)

    def reorg3d(self, stride):
        return np.concatenate([self.x[:, dy::stride, dx::stride] for dy, dx in np.ndindex(stride, stride)])

    def Focus(self):
        x = self.x
        return np.concatenate([x[:, ::2, ::2], x[:, 1::2, ::2], x[:, ::2, 1::2], x[:, 1::2, 1::2]])

    def route(self, layers, groups=1, group_id=0):
        groups, group_id = (1, 0) if self.dialect == "yolor" else (groups, group_id)
        return np.concatenate([np.split(self.outputs[index], groups)[group_id] for index in layers])

    def route_lhalf(self, layers):
        return np.concatenate([np.split(self.outputs[index], 2)[0] for index in layers])

    def shortcut(self, sources, weights_type=None, weights_normalization=None, alpha=1, beta=1):
        y, count = self.x.copy(), len(sources) + 1
        w = np.ones((count, 1))
        if weights_type:
            self.store(w := self.draw(count, len(y) if weights_type == "per_channel" else 1, spread=1))
            if self.dialect == "yolor":
                w = sigmoid(w) * 2 / count
            elif weights_normalization:
                w = shares(
                    np.exp(w - w.max(0)) if weights_normalization == "softmax" else np.maximum(w, 0.001)
                )
        w = np.broadcast_to(w, (count, len(y)))
        y *= w[0][:, None, None]
        for source, factors in zip(sources, w[1:], strict=True):
            for c in range(min(len(y), len(source))):
                y[c] = alpha * y[c] + beta * factors[c] * source[c]
        return y

    def control_channels(self, sources, scale_wh=0):
        return self.x * sources[0]

    def shift_channels(self, sources):
        return self.x + sources[0]

    def implicit(self, filters, atoms=1):
        self.store(values := self.draw(filters, atoms, 1, spread=1))
        return values

    def dropout(self):
        return self.x

    conv, deconv, max, local_avg, avg = convolutional, deconvolutional, maxpool, local_avgpool, avgpool
    sam = scale_channels = control_channels
    implicit_add = implicit_mul = implicit
    activation = empty = silence = dropout
