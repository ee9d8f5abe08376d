"""PyTorch models with random weights, and their export by ExecuTorch with XNNPACK's partitioner."""

from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

import torch
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.backends.xnnpack.quantizer import xnnpack_quantizer as quantizers
from executorch.exir import EdgeCompileConfig, to_edge_transform_and_lower
from torch import nn
from torch.export import Dim
from torch.nn import functional as F
from torchao import quantization as ao
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e


class Formula(nn.Module):
    """A function of some modules and then of the inputs."""

    def __init__(self, function, *modules):
        super().__init__()
        self.function, self.parts = function, nn.ModuleList(modules)

    def forward(self, *inputs):
        return self.function(*self.parts, *inputs)


def residual(*layers):
    return Formula(lambda body, x: x + body(x), nn.Sequential(*layers))


def unit(inputs, outputs, size=1, stride=1, groups=1, activation=nn.ReLU6):
    convolution = nn.Conv2d(inputs, outputs, size, stride, size // 2, groups=groups, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), activation())


def classifier(inputs, classes):
    return nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(inputs, classes))


def mobilenet_v2():
    layers, inputs = [unit(3, 32, 3, 2)], 32
    for expansion, outputs, count, first_stride in [
        (1, 16, 1, 1), (6, 24, 2, 2), (6, 32, 3, 2), (6, 64, 4, 2), (6, 96, 3, 1), (6, 160, 3, 2),
        (6, 320, 1, 1),
    ]:  # fmt: skip
        for stride in [first_stride] + [1] * (count - 1):
            hidden = inputs * expansion
            block = [unit(inputs, hidden)] if expansion > 1 else []
            block += [
                unit(hidden, hidden, 3, stride, hidden),
                unit(hidden, outputs, activation=nn.Identity),
            ]
            layers += [residual(*block)] if stride == 1 and inputs == outputs else block
            inputs = outputs
    return nn.Sequential(*layers, unit(320, 1280), classifier(1280, 1000))


def resnet():
    block = residual(unit(16, 16, 3, activation=nn.ReLU), unit(16, 16, 3, activation=nn.Identity))
    stem = unit(3, 16, 7, 2, activation=nn.ReLU)
    return nn.Sequential(stem, nn.MaxPool2d(3, 2, 1), block, nn.ReLU(), classifier(16, 10))


def squeeze_and_excite():
    gate = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Conv2d(16, 16, 1), nn.Hardsigmoid())
    return nn.Sequential(
        unit(3, 8, 3, 2, activation=nn.Hardswish),
        unit(8, 16, 5, groups=8, activation=nn.SiLU),
        Formula(lambda gate, x: x * gate(x), gate),
        unit(16, 12, 3, groups=4, activation=nn.LeakyReLU),
        nn.AvgPool2d(2),
    )


def unet():
    def forward(first, second, up, last, x):
        low = second(F.max_pool2d(high := first(x), 2, 2))
        smooth = F.interpolate(low, scale_factor=2, mode="bilinear")
        return last(torch.cat([high, up(low), smooth, F.interpolate(low, scale_factor=2)], 1))

    up = nn.ConvTranspose2d(12, 6, 3, 2, 1, output_padding=1)
    return Formula(forward, unit(3, 8, 3), unit(8, 12, 3), up, nn.Conv2d(38, 2, 1))


def audio():
    return nn.Sequential(
        nn.Conv1d(4, 8, 5, 2, 2),
        nn.ELU(),
        nn.Conv1d(8, 8, 3, padding=2, dilation=2, groups=8),
        nn.GroupNorm(2, 8),
        nn.MaxPool1d(2),
        nn.ConvTranspose1d(8, 3, 4, 2),
        nn.LogSoftmax(1),
    )


def perceptron(sizes=(256, 512, 512, 10)):
    layers = [(nn.Linear(*pair), nn.ReLU()) for pair in pairwise(sizes)]
    return nn.Sequential(*[x for pair in layers for x in pair][:-1])


def encoder():
    return nn.TransformerEncoderLayer(64, 4, 128, activation="gelu", batch_first=True)


def vision_transformer():
    def forward(patches, block, x):
        return block(patches(x).flatten(2).transpose(1, 2))[:, 0]

    return Formula(forward, nn.Conv2d(3, 64, 4, 4), encoder())


def decoder(width=64, heads=4):
    """Like GPT-2, from tokens to logits."""

    def forward(words, places, norm, project, merge, feed, head, tokens):
        batch, length = tokens.shape
        x = words(tokens) + places(torch.arange(length))
        parts = project(norm(x)).split(width, -1)
        q, k, v = (y.view(batch, length, heads, -1).transpose(1, 2) for y in parts)
        attended = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        return head(feed(x + merge(attended.transpose(1, 2).reshape(batch, length, width))))

    up, down = nn.Linear(width, 2 * width), nn.Linear(2 * width, width)
    return Formula(
        forward,
        *(nn.Embedding(100, width), nn.Embedding(32, width), nn.LayerNorm(width)),
        *(nn.Linear(width, 3 * width), nn.Linear(width, width)),
        residual(nn.RMSNorm(width), up, nn.GELU("tanh"), down),
        nn.Linear(width, 100, bias=False),
    )


def quantized(**options):
    def convert(model, inputs, shapes):
        quantizer = quantizers.XNNPACKQuantizer()
        quantizer.set_global(quantizers.get_symmetric_quantization_config(**options))
        module = torch.export.export(model, inputs, dynamic_shapes=shapes).module()
        (observed := prepare_pt2e(module, quantizer))(*inputs)
        return convert_pt2e(observed)

    return convert


def grouped_int4(model, inputs, shapes):
    config = ao.Int8DynamicActivationIntxWeightConfig(torch.int4, ao.PerGroup(32))
    ao.quantize_(model, config)
    return model


def channels_last(model, inputs, shapes):
    return Formula(lambda inner, x: inner(x.contiguous(memory_format=torch.channels_last)), model)


INT8, INT8_PER_TENSOR = quantized(is_per_channel=True), quantized(is_per_channel=False)
DYNAMIC_INT8 = quantized(is_per_channel=True, is_dynamic=True)
DYNAMIC_INT4 = quantized(is_per_channel=True, is_dynamic=True, weight_qmin=-8, weight_qmax=7)


class Case(NamedTuple):
    build: Callable[[], nn.Module]
    #: Of the input. The first is the largest, and the axes in which others differ are dynamic.
    shapes: list[tuple[int, ...]]
    convert: Callable[..., nn.Module] | None = None
    dtype: torch.dtype = torch.float32


IMAGE, IMAGES = [(2, 3, 20, 24)], [(4, 3, 32, 32), (1, 3, 32, 32), (3, 3, 32, 32)]
ROWS = [(8, 256), (1, 256), (5, 256)]
MODELS = {
    "mobilenet_v2": Case(mobilenet_v2, [(1, 3, 224, 224)]),
    "mobilenet_v2_int8": Case(mobilenet_v2, [(1, 3, 224, 224)], INT8),
    "resnet": Case(resnet, IMAGES),
    "resnet_int8": Case(resnet, IMAGES, INT8_PER_TENSOR),
    "resnet_dynamic_int8": Case(resnet, IMAGE, DYNAMIC_INT8),
    "resnet_float16": Case(resnet, IMAGE, dtype=torch.float16),
    "squeeze_and_excite": Case(squeeze_and_excite, IMAGE),
    "squeeze_and_excite_int8": Case(squeeze_and_excite, IMAGE, INT8),
    "resnet_channels_last": Case(resnet, IMAGE, channels_last),
    "unet": Case(unet, IMAGE),
    "unet_int8": Case(unet, IMAGE, INT8),
    "audio": Case(audio, [(2, 4, 50)]),
    "audio_int8": Case(audio, [(2, 4, 50)], INT8),
    "perceptron": Case(perceptron, ROWS[:1]),
    "perceptron_of_any_batch": Case(perceptron, ROWS),
    "perceptron_int8": Case(perceptron, ROWS, INT8),
    "perceptron_dynamic_int8": Case(perceptron, ROWS, DYNAMIC_INT8),
    "perceptron_dynamic_int4": Case(perceptron, ROWS, DYNAMIC_INT4),
    "perceptron_grouped_int4": Case(perceptron, ROWS, grouped_int4),
    "encoder": Case(encoder, [(2, 10, 64)]),
    "encoder_of_any_size": Case(encoder, [(4, 16, 64), (2, 7, 64), (1, 16, 64), (3, 1, 64)]),
    "vision_transformer_dynamic_int8": Case(vision_transformer, IMAGE, DYNAMIC_INT8),
    "decoder": Case(decoder, [(2, 12)], dtype=torch.int64),
    "decoder_of_any_length": Case(decoder, [(1, 32), (1, 5), (1, 1)], dtype=torch.int64),
    "decoder_grouped_int4": Case(decoder, [(1, 12)], grouped_int4, torch.int64),
}


def lowered(model, inputs, shapes=None, *, is_delegated=True):
    program = to_edge_transform_and_lower(
        torch.export.export(model, inputs, dynamic_shapes=shapes),
        partitioner=[XnnpackPartitioner()] if is_delegated else [],
        compile_config=EdgeCompileConfig(_check_ir_validity=False),
    )
    return bytes(program.to_executorch().buffer)


def exported(name):
    """The .pte of one of `MODELS`, and an input of each of its shapes."""
    build, shapes, convert, dtype = MODELS[name]
    torch.manual_seed(0)
    # ExecuTorch cannot fuse the parameters of a bare Sequential, whose names start with a digit.
    model = Formula(lambda inner, x: inner(x), build())
    inputs = [torch.randint(100, x) if dtype == torch.int64 else torch.randn(x) for x in shapes]
    # Normalizing by real statistics keeps a deep network's activations from vanishing.
    for layer in model.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.momentum = 1.0
    with torch.no_grad():
        model(inputs[0])
    model = model.eval()
    if dtype == torch.float16:
        model, inputs = model.half(), [x.half() for x in inputs]
    dynamic = torch.export.ShapesCollection()
    dynamic[inputs[0]] = {
        axis: Dim(f"axis{axis}", min=1, max=sizes[0])
        for axis, sizes in enumerate(zip(*shapes, strict=True))
        if len(set(sizes)) > 1
    }
    example = (inputs[0],)
    if convert:
        model = convert(model, example, dynamic)
    return lowered(model, example, dynamic), [x.numpy() for x in inputs]


def _scattered(x):
    y = x.clone()
    y[:, 1], y[1:, :, ::2] = 3, x[:1, :, 1::2]
    y[:, torch.tensor([2, 0])] = x[:, :2]
    return y


#: Functions of x, of float32 [2, 4, 6, 8], and of i, of int64 [2, 4] from 0 to 3.
OPERATORS = {
    "unary": lambda x, i: [
        *(getattr(torch, name)(x) for name in [
            "abs", "asinh", "atan", "ceil", "cos", "cosh", "erf", "exp", "expm1", "floor", "neg",
            "relu", "round", "sigmoid", "sign", "sin", "sinh", "tanh", "trunc", "isinf", "isnan",
        ]),
        *(getattr(torch, name)(x.sigmoid()) for name in [
            "acos", "asin", "atanh", "log", "log10", "log1p", "log2", "reciprocal", "rsqrt", "sqrt",
            "tan",
        ]),
        torch.acosh(x.abs() + 2), i.sin(), i.sqrt(),
    ],
    "binary": lambda x, i: [
        torch.add(x, x[0], alpha=2), torch.sub(x, 3, alpha=2), 1 - x, x * 2, x / 3, i / 2, i * 0.5,
        i + 1, x**2, 2**x, x.abs() ** x, i**2, torch.atan2(x, x[0]), torch.maximum(x, x[0]),
        torch.minimum(x, x[0]), (i - 2) // 3, torch.div(i - 3, 2, rounding_mode="trunc"),
        torch.div(x, 0.3, rounding_mode="trunc"), x % 0.7, torch.fmod(i - 3, 2), i & 1, i | i[0],
        i ^ 2, ~i, ~(i > 1), x.clamp(max=0.5), x.clamp(x[0], x[1]),
    ],
    "logic": lambda x, i: [
        x > 0, x <= x[0], i == 1, i != i[0], i < 2, i >= 2, torch.where(x > 0, x, -1.0),
        x.masked_fill(x < 0, -torch.inf), (i == 0).any(-1), (i == 9).any(), (i > 0).all(1),
        torch.logical_and(i, i[0]), torch.logical_or(i, i[0]), torch.logical_xor(i, i[0]),
        torch.logical_not(i), x.tril(1), x.triu(), x.to(torch.int32), x.half(), i.bool(),
    ],
    "activations": lambda x, i: [
        F.elu(x, 0.5), F.selu(x), F.gelu(x), F.gelu(x, approximate="tanh"), F.leaky_relu(x, 0.2),
        F.hardtanh(x), F.glu(x, 1), x.softmax(1), x.log_softmax(-1), F.softplus(x), F.mish(x),
        F.layer_norm(x, (6, 8)), F.layer_norm(x, (8,), x[0, 0, 0], x[1, 1, 1]), F.instance_norm(x),
        F.group_norm(x, 2, x[0, :, 0, 0], x[1, :, 0, 0]), F.normalize(x),
        F.batch_norm(x, x[0, :, 0, 0], x[0, :, 0, 1].exp(), x[0, :, 0, 2], x[0, :, 0, 3]),
    ],
    "reductions": lambda x, i: [
        x.sum(), x.sum((1, 3), True), (i > 0).sum(1), x.mean(), x.mean(2), x.prod(1), x.var(1),
        x.var((0, 2), correction=0), x.amax((1, 2)), x.amin(0), x.max(), x.argmax(), x.argmin(2),
        *x.max(1), *x.min(-1, True), x.cumsum(2), i.cumsum(1), x[0] @ x[1].mT, x[0, 0].T @ x[1, 1],
        torch.addmm(x[0, 0, 0], x[0, 0].T, x[1, 1], beta=2, alpha=3),
    ],
    "shapes": lambda x, i: [
        x.permute(2, 0, 3, 1).reshape(12, -1), x[:, None].expand(3, -1, 2, -1, -1, -1),
        x[:1].squeeze(), i.repeat(2, 1, 3), x.flip(1, 3), x.roll((1, -2), (2, 3)), x[1, -1],
        torch.cat([x, x[:, :1]], 1), torch.stack([x, -x], 2), *x.split([1, 3], 1), *x.chunk(3, 3),
        *i.unbind(1), x[..., 1:-1:2], x.narrow(2, -3, 2), F.pixel_shuffle(x, 2),
        x.as_strided((3, 2), (5, 7), 1), x.diagonal(1, 2, 3), F.pixel_unshuffle(x, 2),
        F.pad(x, (1, 2, 1, 0), value=3), F.pad(x, (1, 2, 3, 0), "reflect"),
        F.pad(x[0], (2, 1), "replicate"), torch.full_like(x, 2), torch.arange(2, 9, 3) + i[0, 0],
        torch.arange(0.5, 2, 0.25) * x[0, 0, 0, 0],
        x.contiguous(memory_format=torch.channels_last).relu().contiguous(),
    ],
    "indices": lambda x, i: [
        F.embedding(i, x[0, 0]), x.index_select(2, i[0]), x[:, :, 0, 0].gather(1, i[:1]),
        x[:, i[0]], x[:, i[0], :, i[1]], _scattered(x),
    ],
    "images": lambda x, i: [
        F.conv2d(x, x[:, :2, :3, :2], x[:, 0, 0, 0], (2, 1), (1, 2), (1, 2), 2),
        F.conv1d(x[:, :, 0], x[0, :3, :4, :3], padding=1),
        F.conv_transpose2d(x, x[0, :, None, :3, :4], None, (2, 3), 1, (1, 0), 2, (2, 1)),
        *F.max_pool2d(x, 3, 2, 1, ceil_mode=True, return_indices=True),
        F.max_pool2d(x[0], 2, 1, dilation=2), F.avg_pool2d(x, 3, 2, 1),
        F.avg_pool2d(x, 3, 2, 1, True), F.avg_pool2d(x, 3, 2, 1, True, False),
        F.avg_pool2d(x, 2, divisor_override=3), F.adaptive_avg_pool2d(x, (4, 3)),
        F.interpolate(x, (9, 5)), F.interpolate(x, scale_factor=1.7),
        F.interpolate(x, (9, 5), mode="bilinear"),
        F.interpolate(x, scale_factor=1.7, mode="bilinear"),
        F.interpolate(x, (7, 11), mode="bilinear", align_corners=True),
    ],
}  # fmt: skip


def exported_operators(name, *, is_delegated):
    """The .pte of one of `OPERATORS`, and its inputs."""
    torch.manual_seed(0)
    inputs = torch.randn(2, 4, 6, 8), torch.tensor([[2, 0, 3, 1], [1, 1, 0, 3]])
    data = lowered(Formula(OPERATORS[name]), inputs, is_delegated=is_delegated)
    return data, [x.numpy() for x in inputs]
