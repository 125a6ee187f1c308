"""The lines of generated networks. Each function proposes one, which is kept if eager takes it.

Only the input is ever compared or rounded, since a last digit could tip any other value.
"""

STEPS = []


def step(weight):
    def register(function):
        STEPS.extend([function] * weight)
        return function

    return register


@step(5)
def convolution(w):
    v, shape = w.real(3, 4, 5)
    rank, channels = len(shape) - 2, shape[1]
    groups = w.pick(1, 1, 1, 2, channels)
    filters = w.pick(channels, channels, groups * w.pick(1, 2, 3, 8, 16))
    taps = w.pick(1, 2, 3, 3, 5, 7, w.each(rank, 1, 2, 3, 4))
    stride, dilation = w.pick(1, 1, 2, taps, w.each(rank, 1, 2, 3)), w.pick(1, 1, 1, 2)
    options = f"{channels}, {filters}, {taps}, {stride}, {dilation=}, {groups=}, bias={w.flag()}"
    margin = w.pick(0, 1, 1, 2, w.each(rank, 0, 1, 3))
    if w.rarely():
        call = w.layer(
            f"ConvTranspose{rank}d({options}, padding={margin}, output_padding={w.pick(0, 1)})", v
        )
    else:
        padding, padding_mode = (
            w.pick(margin, "same"),
            w.pick(*["zeros"] * 6, "reflect", "circular"),
        )
        call = w.layer(f"Conv{rank}d({options}, {padding=}, {padding_mode=})", v)
    if w.flag():
        call = w.layer(f"BatchNorm{rank}d({filters}, affine={w.flag()})", call)
    return activated(w, w.pick(call, f"{call} + {v}", f"{v} + {call}"))


def activated(w, value):
    name = w.pick(
        "relu", "relu", "relu6", "silu", "gelu", "hardswish", "elu", "softplus", None, None
    )
    return f"F.{name}({value})" if name else value


@step(4)
def linear(w):
    v, shape = w.real()
    width = w.pick(1, 3, 8, 16, 40, 64, 259, shape[-1])
    one, other = (w.layer(f"Linear({shape[-1]}, {width}, bias={w.flag()})", v) for _ in range(2))
    return w.pick(activated(w, one), f"F.silu({one}) * {other}", f"{one} + {v}")


@step(3)
def attention(w):
    v, shape = w.real(3)
    width, (heads, shared) = w.pick(4, 8, 24, 32, 64, 136), w.pick((1, 1), (2, 2), (4, 2), (3, 1))
    memory = w.pick(v, v, f"{v}[:, :5]", f"{v}.repeat(1, 3, 1)")

    def projected(source, count):
        layer = w.layer(f"Linear({shape[-1]}, {count * width})", source)
        return f"{layer}.unflatten(-1, ({count}, {width})).transpose(1, 2)"

    sharing = w.pick(
        "", f".repeat_interleave({heads // shared}, 1)", f".repeat(1, {heads // shared}, 1, 1)"
    )
    key, value = (projected(memory, shared) + sharing for _ in range(2))
    grid = f"torch.ones({v}.shape[1], {memory}.shape[1], dtype=torch.bool)"
    mask = w.pick(
        "None",
        "is_causal=True",
        f"{grid}.tril({w.pick(0, 2, -1)})",
        f"{grid}.tril().triu(-3)",
        f"({v} @ {memory}.mT).tanh()[:, None]",
        f"{memory}[:, None, None, :, 0]",
    )
    options = f"{mask}, scale={w.pick(None, 0.3, -0.2)}, enable_gqa={not sharing}"
    attended = f"F.scaled_dot_product_attention({projected(v, heads)}, {key}, {value}, {options})"
    return attended + w.pick("", ".transpose(1, 2).flatten(2)")


@step(2)
def product(w):
    (v, _), (other, _) = w.real(), w.real()
    return w.pick(
        f"{v} @ {other}.mT / 8",
        f"{v}.mT @ {other} / 8",
        f"{v} @ {other}.flatten(0, -2)[0]",
        f"torch.einsum('...ij,...kj->...ki', {v}, {other}) / 8",
        f"torch.baddbmm({v}[..., :1], {v}, {other}.mT, beta={w.pick(0, 1, 2)}, alpha=0.25)",
        f"torch.addmm({v}[:1, :1], {v}, {other}.T, beta={w.pick(0, 1, -1)}, alpha=0.5)",
    )


@step(2)
def pooling(w):
    v, shape = w.real(3, 4, 5)
    rank = len(shape) - 2
    window = f"{w.pick(2, 3, 3, 6)}, {w.pick(1, 2, 3)}, {w.pick(0, 1)}, ceil_mode={w.flag()}"
    return w.pick(
        f"F.max_pool{rank}d({v}, {window})",
        f"F.avg_pool{rank}d({v}, {window}, count_include_pad={w.flag()})",
        f"F.adaptive_{w.pick('avg', 'max')}_pool{rank}d({v}, {w.each(rank, 1, 2, 3, 7)})",
    )


@step(2)
def resizing(w):
    v, shape = w.real(3, 4, 5)
    rank = len(shape) - 2
    size = w.pick(f"scale_factor={w.pick(2, 0.5, 1.5)}", f"size={w.each(rank, 1, 4, 9)}")
    smooth = f"mode='{('linear', 'bilinear', 'trilinear')[rank - 1]}', align_corners={w.flag()}"
    mode = w.pick(smooth, "mode='nearest'", "mode='bicubic'", "mode='bilinear', antialias=True")
    filling = w.pick("constant", "reflect", "replicate")
    return w.pick(
        f"F.interpolate({v}, {size}, {mode})",
        f"F.pad({v}, {w.each(2 * rank, -1, 0, 1, 2)}, {filling!r})",
        f"F.pixel_shuffle({v}, 2)",
        f"F.unfold({v}, 2, padding=1, stride={w.pick(1, 2)})",
    )


@step(2)
def normalisation(w):
    v, shape = w.real(2, 3, 4, 5)
    return w.pick(
        w.layer(f"{w.pick('LayerNorm', 'RMSNorm')}({shape[-1]}, eps=0.01)", v),
        w.layer(f"GroupNorm({w.pick(1, 2, shape[1])}, {shape[1]}, eps=0.01)", v),
        f"{v}.{w.pick('softmax', 'log_softmax')}({w.dimension(shape)})",
    )


@step(3)
def reduction(w):
    v, shape = w.real()
    d = w.dimension(shape)
    name = w.pick("sum", "mean", "amax", "amin", "logsumexp")
    over = w.pick(d, (d, w.dimension(shape)))
    return w.pick(
        f"{v}.{name}({over}, keepdim={w.flag()})",
        f"{v} - {v}.{name}({over}, keepdim=True)",
        f"{v}.var({over}, correction=0)",
        f"{v}.cumsum({d})",
        f"{v}.{w.pick('sort', 'cummax', 'median')}({d})[0]",
        f"{v}.topk(2, {d})[0]",
    )


def viewed(w, v, shape):
    d, other = w.dimension(shape), w.dimension(shape)
    part = w.pick("1:", ":-1", "::2", "1::3", "-2:", ":3", "0", "-1", "None")
    return v + w.pick(
        f".transpose({d}, {other})",
        f".movedim({d}, {other})",
        f"[{':, ' * (d % len(shape))}{part}]",
        f"[..., {part}]",
        f".chunk(2, {d})[{w.pick(0, -1)}]",
        f".unflatten({d}, (2, -1))",
        f".diagonal({w.pick(-1, 0, 1)}, {d}, {other})",
    )


@step(6)
def layout(w):
    v, shape = w.any()
    d = w.dimension(shape)
    return w.pick(
        viewed(w, v, shape),
        viewed(w, v, shape),
        f"{v}.flatten({d}, {w.dimension(shape)}).clone()",
        f"{v}.{w.pick(f'flip({d})', f'roll({w.pick(1, -2)}, {d})', f'repeat_interleave(2, {d})')}",
        f"{v}.{w.pick(f'unfold({d}, 3, 2)', f'expand(2, *{v}.shape)')}.clone()",
        f"{v}.{w.pick('tril()', 'triu(1)')}",
        f"torch.{w.pick('cat', 'stack')}([{v}, {w.pick(v, w.any()[0])}], {d})",
        f"torch.cat([{viewed(w, v, shape)}, {v}], {d})",
    )


@step(3)
def arithmetic(w):
    (v, _), (other, _) = w.real(), w.any()
    return w.pick(
        f"{v} {w.pick('+', '-', '*')} {other}",
        f"torch.maximum({v}, {other})",
        f"torch.add({v}, {other}, alpha=-2)",
        f"{v} / ({other} * {other} + 1)",
        f"{v}.{w.pick('tanh()', 'sin()', 'sigmoid()', 'abs()', 'clamp(-0.5, 1)', 'erf()')}",
        f"{v} * {v}.shape[{w.pick(0, -1)}] / 7",
    )


@step(3)
def integers(w):
    v, shape = w.whole()
    return w.pick(
        f"(x * 4).{w.pick('long', 'int', 'short')}()",
        f"x.{w.pick('argmax', 'argmin')}({w.pick(0, 1, -1)}, keepdim={w.flag()})",
        f"x.argsort(dim={w.pick(1, -1)}, stable=True, descending={w.flag()})",
        f"x > {w.pick(0, 0.5)}",
        f"{v} {w.pick('//', '%')} {w.pick(3, -2, f'({v}.abs() + 1)')}",
        f"{v} {w.pick('*', '+', '&', '|', '^', '>=', '!=')} {w.pick(2, w.whole()[0])}",
        f"{v}.{w.pick('sum', 'cumsum', 'amax', 'any', 'all', 'argmax')}({w.dimension(shape)})",
        f"{v}.to(torch.{w.pick('uint8', 'int8', 'bool')})",
    )


@step(4)
def indexing(w):
    (v, shape), (i, _) = w.real(), w.whole()
    d = w.dimension(shape)
    size, before = f"{v}.shape[{d}]", ":, " * (d % len(shape))
    places, few = f"({i}.long() % {size})", f"({i}.flatten()[:5].long() % {size})"
    picked = f"{v}.index_select({d}, {few})"
    return w.pick(
        f"{v}.gather({d}, {places})",
        f"{v}.scatter_add({d}, {places}, {v}.cos())",
        f"{v}.scatter_reduce({d}, {places}, {v}, 'amax', include_self={w.flag()})",
        f"{v}[{before}{few} - {w.pick(0, size)}]",
        f"{v}.index_add({d}, {few}, {picked})",
        f"{v}.index_fill({d}, {few}, 0.5)",
        f"torch.where({i} > 0, {v}, {w.pick(-1.0, w.real()[0])})",
        f"{v}.masked_fill({i} == 0, 2)",
        w.layer(f"Embedding(11, {w.pick(3, 8)})", f"{i}.long() % 11"),
    )


@step(4)
def in_place(w):
    """It shows through each view that an earlier line has taken."""
    v, shape = w.real()
    target = w.pick(v, viewed(w, v, shape))
    source = w.pick(f"{target}.flip({w.pick(0, -1)})", f"{target}.roll(1, -1)", f"{target}.mean()")
    change = w.pick("mul_(0.5)", "relu_()", "zero_()", f"add_({source})", f"copy_({source})")
    return f"{target}.{change}"
