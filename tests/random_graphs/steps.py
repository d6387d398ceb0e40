"""The steps that a random program is made of.

Each proposes a step on the tensor `x`, which need not be valid: the generator tries it in PyTorch
at every size. `draw` gives random choices, and further operands.
"""

import torch
import torch.nn.functional as F

from tests.random_graphs.program import Kind

MOVES, ARITHMETIC, SUMS, ROUNDS, JUMPS, STEEP = Kind
FLOATS = [torch.float32, torch.float32, torch.float64, torch.float16, torch.bfloat16]
INTEGERS = [torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8, torch.bool]

PROPOSALS = []


def weighted(weight):
    def register(propose):
        PROPOSALS.extend([propose] * weight)
        return propose

    return register


def call(draw, kind, name, *arguments, tensors=(), **keywords):
    """A method of the tensor, whose first arguments are further tensors."""
    shown = [f"{{{i + 1}}}" for i in range(len(tensors))] + [repr(a) for a in arguments]
    shown += [f"{key}={value!r}" for key, value in keywords.items()]
    return draw.step(
        f"{{0}}.{name}({', '.join(shown)})",
        lambda x, *others: getattr(x, name)(*others, *arguments, **keywords),
        kind,
        *tensors,
        mutates=name.endswith("_") and not name.endswith("__"),
    )


def function(draw, kind, callee, *arguments, tensors=(), **keywords):
    text = f"{callee.__name__}({', '.join(f'{{{i}}}' for i in range(len(tensors) + 1))}"
    text += "".join(f", {a!r}" for a in arguments)
    text += "".join(f", {key}={value!r}" for key, value in keywords.items())
    return draw.step(text + ")", lambda *xs: callee(*xs, *arguments, **keywords), kind, *tensors)


@weighted(4)
def permute(draw, x):
    return call(draw, MOVES, "permute", draw.sample(range(x.ndim), x.ndim))


@weighted(5)
def cut(draw, x):
    start, stop = (draw.choice([None, None, 0, 1, 2, 3, 7, -1, -2, -5]) for _ in range(2))
    index = (*[slice(None)] * draw.axis(), slice(start, stop, draw.choice([1, 1, 1, 2, 3])))
    return call(draw, MOVES, "__getitem__", index)


@weighted(5)
def reshape(draw, x):
    axis = draw.axis()
    name, *arguments = draw.choice(
        [
            ("flatten", axis, draw.randint(axis, max(axis, x.ndim - 1))),
            ("flatten", max(axis - 1, 0), axis),
            ("unflatten", axis, draw.choice([(2, -1), (-1, 2), (-1, 3), (4, -1)])),
            ("unsqueeze", draw.randint(0, x.ndim)),
            ("select", axis, draw.choice([0, 1, -1])),
            ("diagonal", draw.randint(-1, 1), axis, draw.axis()),
        ]
    )
    return call(draw, MOVES, name, *arguments)


@weighted(1)
def reshape_backwards(draw, x):
    return draw.step("{0}.reshape({0}.shape[::-1])", lambda x: x.reshape(x.shape[::-1]), MOVES)


@weighted(1)
def expand(draw, x):
    return call(draw, MOVES, "expand_as", tensors=[draw.other()])


@weighted(3)
def rearrange(draw, x):
    name, *arguments = draw.choice(
        [
            ("flip", draw.axis()),
            ("roll", draw.randint(-3, 3), draw.axis()),
            ("repeat", [draw.choice([1, 1, 2]) for _ in range(x.ndim)]),
            ("repeat_interleave", 2, draw.axis()),
            (draw.choice(["tril", "triu"]), draw.randint(-1, 2)),
            ("clone",),
        ]
    )
    return call(draw, MOVES, name, *arguments)


@weighted(1)
def windows(draw, x):
    arguments = draw.axis(), draw.randint(1, 3), draw.randint(1, 3)
    return draw.step(
        f"{{0}}.unfold{arguments}.clone()", lambda x: x.unfold(*arguments).clone(), MOVES
    )


@weighted(3)
def pad(draw, x):
    widths = [draw.choice([0, 1, 2, 5, -1]) for _ in range(2 * draw.randint(1, 2))]
    if draw.random() < 0.3:
        return function(draw, MOVES, F.pad, widths, draw.choice(["reflect", "replicate"]))
    return function(draw, MOVES, F.pad, widths, value=draw.choice([0, 1, 3]))


@weighted(3)
def concatenate(draw, x):
    others = [draw.other()] * draw.choice([1, 1, 1, 2, 9])
    join, axis = draw.choice([torch.cat, torch.cat, torch.stack]), draw.axis()
    text = f"{join.__name__}([{{0}}] + [{{1}}] * {len(others)}, {axis})"
    return draw.step(text, lambda *xs: join(xs, axis), MOVES, *others)


@weighted(6)
def unary(draw, x):
    kind, name, *arguments = draw.choice(
        [
            *((ROUNDS, name) for name in ("exp", "tanh", "sigmoid", "erf", "sin", "cos", "atan")),
            *((MOVES, name) for name in ("neg", "abs", "relu", "bitwise_not")),
            *((JUMPS, name) for name in ("floor", "round", "sign", "logical_not")),
            *((STEEP, name) for name in ("sqrt", "log", "reciprocal")),
            (MOVES, "clamp", -1, 2),
            (ARITHMETIC, draw.choice(["add", "mul", "sub"]), draw.choice([0, 1, 2, -3, 0.5])),
            (JUMPS, draw.choice(["remainder", "fmod", "floor_divide"]), draw.choice([2, -3, 0.75])),
            (JUMPS, draw.choice(["gt", "le", "eq"]), draw.choice([0, 1, 0.5])),
            (ROUNDS, "div", 3),
        ]
    )
    return call(draw, kind, name, *arguments)


@weighted(12)
def binary(draw, x):
    kind, name = draw.choice(
        [
            *[(ARITHMETIC, name) for name in ("add", "sub", "mul")] * 3,
            *((ARITHMETIC, name) for name in ("maximum", "minimum")),
            *((JUMPS, name) for name in ("lt", "ge", "ne", "logical_and", "bitwise_xor")),
        ]
    )
    tail = [size if draw.random() < 0.7 else 1 for size in draw.fixed_shape()[draw.axis() :]]
    other = draw.weight(*tail) if draw.random() < 0.3 else draw.other()
    return call(draw, kind, name, tensors=[other])


@weighted(2)
def choose(draw, x):
    return draw.step(
        "where({1} > 0, {0}, {2})",
        lambda x, test, y: torch.where(test > 0, x, y),
        ARITHMETIC,
        draw.other(exact=True),
        draw.other(),
    )


@weighted(2)
def use_size(draw, x):
    axis = draw.axis()
    if draw.random() < 0.5:
        return draw.step(f"{{0}} * {{0}}.shape[{axis}]", lambda x: x * x.shape[axis], ARITHMETIC)
    text = "{0} + arange({0}.shape[-1])"
    return draw.step(text, lambda x: x + torch.arange(x.shape[-1]), ARITHMETIC)


@weighted(3)
def cast(draw, x):
    dtype = draw.choice(FLOATS + INTEGERS)
    if dtype is torch.uint8 and x.is_floating_point():
        dtype = torch.int64  # a negative float has no defined value as a uint8
    return call(draw, ARITHMETIC if dtype.is_floating_point else JUMPS, "to", dtype, copy=True)


@weighted(7)
def reduce(draw, x):
    axes = draw.sample(range(x.ndim), min(x.ndim, draw.choice([1, 1, 1, 2, 3])))
    kind, name, dims = draw.choice(
        [
            *[(SUMS, "sum", axes)] * 3,
            *((ROUNDS, name, axes) for name in ("mean", "var", "logsumexp")),
            *((MOVES, name, axes) for name in ("amax", "amin")),
            *((JUMPS, name, draw.axis()) for name in ("argmax", "argmin", "any", "all")),
        ]
    )
    return call(draw, kind, name, dims, keepdim=draw.random() < 0.6)


@weighted(4)
def along_axis(draw, x):
    choices = [(SUMS, "cumsum"), (ROUNDS, "softmax"), (ROUNDS, "log_softmax"), (JUMPS, "argsort")]
    kind, name = draw.choice(choices)
    stable = {"stable": True, "descending": draw.random() < 0.5} if name == "argsort" else {}
    return call(draw, kind, name, dim=draw.choice([-1, draw.axis()]), **stable)


@weighted(1)
def normalize(draw, x):
    text = "layer_norm({0}, {0}.shape[-1:], eps=0.1)"
    return draw.step(text, lambda x: F.layer_norm(x, x.shape[-1:], eps=0.1), ROUNDS)


@weighted(4)
def gather(draw, x):
    axis, other = draw.axis(), draw.other(exact=True)
    name, pick = draw.choice(
        [
            ("index_select", lambda x, i: x.index_select(axis, i.flatten())),
            ("gather", lambda x, i: x.gather(axis, i)),
            ("index", lambda x, i: x[(*[slice(None)] * axis, i - 1)]),
        ]
    )
    text = f"{name}({{0}}, {axis}, {{1}}.long() % {{0}}.shape[{axis}])"
    return draw.step(text, lambda x, y: pick(x, y.long() % x.shape[axis]), MOVES, other)


@weighted(2)
def scatter(draw, x):
    axis = draw.axis()
    return draw.step(
        f"{{0}}.scatter_add({axis}, {{1}}.long() % {{0}}.shape[{axis}], {{2}})",
        lambda x, i, y: x.scatter_add(axis, i.long() % x.shape[axis], y),
        SUMS,
        draw.other(exact=True),
        draw.other(),
    )


@weighted(4)
def linear(draw, x):
    columns = draw.choice([1, 4, 6, 16, 17, 40])
    tensors = [draw.weight(columns, *x.shape[-1:]), draw.weight(columns)]
    return function(draw, ROUNDS, F.linear, tensors=tensors[: draw.randint(1, 2)])


@weighted(4)
def matmul(draw, x):
    if draw.random() < 0.5:
        return call(draw, ROUNDS, "matmul", tensors=[draw.other()])
    return draw.step("{0} @ {1}.mT", lambda x, y: x @ y.mT, ROUNDS, draw.other())


@weighted(2)
def attend(draw, x):
    tensors = [draw.other()] * 2
    attention = F.scaled_dot_product_attention
    return function(draw, ROUNDS, attention, tensors=tensors, is_causal=draw.random() < 0.5)


@weighted(2)
def attend_with_mask(draw, x):
    def hidden(q, k):
        return torch.arange(q.shape[-2])[:, None] * 2 < torch.arange(k.shape[-2])

    text, attention = draw.choice(
        [
            (
                "attention({0}, {1}, {1}, ~hidden)",
                lambda q, k: F.scaled_dot_product_attention(q, k, k, ~hidden(q, k)),
            ),
            (
                "({0} @ {1}.mT / 4).masked_fill(hidden, -inf).softmax(-1) @ {1}",
                lambda q, k: (q @ k.mT / 4).masked_fill(hidden(q, k), -torch.inf).softmax(-1) @ k,
            ),
        ]
    )
    return draw.step(text, attention, ROUNDS, draw.other())


def widen(draw, x):
    """To an image with enough channels for Winograd's convolution."""
    count = -(-32 // x.shape[1]) if x.ndim == 4 else 32
    if x.ndim == 4:
        return call(draw, MOVES, "repeat", [1, count, 1, 1])
    text = "{0} as 32 rolled channels"
    return draw.step(
        text,
        lambda x: torch.stack([x.flatten(0, -2).roll(c % 3, 1) for c in range(4)] * 8)[None],
        MOVES,
    )


def convolve_wide(draw, x):
    return function(draw, ROUNDS, F.conv2d, tensors=[draw.weight(32, x.shape[1], 3, 3)], padding=1)


@weighted(1)
def resize(draw, x):
    mode = draw.choice({3: ["linear"], 4: ["bilinear", "bicubic"]}.get(x.ndim, ["trilinear"]))
    options = {"mode": mode, "antialias": x.ndim == 4 and draw.random() < 0.4}
    return function(draw, ROUNDS, F.interpolate, scale_factor=draw.choice([0.5, 1, 2]), **options)


@weighted(6)
def convolve(draw, x):
    rank, channels = x.ndim - 2, x.shape[1]
    groups = draw.choice([1, 1, 2, channels])
    width = groups * draw.choice([1, 2, 3, 8])
    window = [draw.choice([1, 2, 3, 3]) for _ in range(rank)]
    options = {name: draw.choice([1, 1, 2]) for name in ("stride", "dilation")}
    options |= {"padding": draw.randint(0, 2), "groups": groups}
    if draw.random() < 0.2:
        name, shape = f"conv_transpose{rank}d", (channels, width // groups, *window)
    else:
        name, shape = f"conv{rank}d", (width, channels // groups, *window)
    tensors = [draw.weight(*shape), draw.weight(width)][: draw.randint(1, 2)]
    return function(draw, ROUNDS, getattr(F, name), tensors=tensors, **options)


@weighted(2)
def pool(draw, x):
    kind, name = draw.choice([(MOVES, "max"), (ROUNDS, "avg")])
    callee = getattr(F, f"{name}_pool{x.ndim - 2}d")
    arguments = draw.randint(2, 3), draw.randint(1, 2), draw.randint(0, 1)
    return function(draw, kind, callee, *arguments, ceil_mode=draw.random() < 0.3)


@weighted(7)
def mutate(draw, x):
    if draw.random() < 0.5:
        return call(
            draw, ARITHMETIC, draw.choice(["add_", "mul_", "copy_"]), tensors=[draw.other()]
        )
    name, *arguments = draw.choice([("add_", 1), ("mul_", -2), ("fill_", 3), ("relu_",)])
    return call(draw, ARITHMETIC, name, *arguments)


# Runs of steps, each on the result of the one before, that chance alone would seldom give.
MOTIFS = [
    (cut, mutate),
    (permute, cut, mutate),
    (reshape, mutate),
    (linear, unary, binary),
    (matmul, binary, along_axis),
    (convolve, binary, unary),
    (convolve, pool, convolve),
    (widen, convolve_wide, unary),
    (pad, cut, reduce),
    (concatenate, permute, reshape),
    (gather, pad, binary),
    (reduce, binary, reduce),
]
