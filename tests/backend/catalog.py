"""The programs that the tests export. Each has a fixture of the same name.

An entry builds the same seeded model every time, so a test gets eager's answers without the
export's process. Run this module to export one: NAME DEVICE FOLDER.
"""

import dataclasses
import math
import subprocess
import sys
from pathlib import Path

import executorch_aoti
import torch
from torch import nn
from torch.export import Dim

ENTRIES = {}
SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"


@dataclasses.dataclass
class Entry:
    model: object
    arguments: dict | None = None  # For executorch_aoti.export; without them, for XNNPACK too.
    write: object = None  # Or else a function that fills a folder.


def entry(function):
    ENTRIES[function.__name__] = function
    return function


def build(name, device):
    torch.manual_seed(0)
    return ENTRIES[name](device)


def of_cases(model, **options):
    examples = model.examples()
    return Entry(model.eval(), {"model": model, "inputs": examples, **options})


@entry
def operators(device):
    from tests.backend import operator_models as m

    kinds = (m.Convolutions, m.Products, m.Fallbacks, m.Substitutes, m.Arithmetic, m.Attention)
    return of_cases(m.Together(*(kind() for kind in kinds)))


@entry
def half_operators(device):
    from tests.backend import operator_models as m

    parts = [kind(torch.bfloat16) for kind in (m.Convolutions, m.Products, m.Attention)]
    if device == "cuda":
        parts += [m.Int4().cpu()]
    return of_cases(m.Together(*parts))


def of_kernels(kind, dtype, **options):
    from tests.backend import kernel_models

    return of_cases(getattr(kernel_models, kind)(dtype), **options)


# Each takes a path of its own in each type, and small exports run side by side.
KERNEL_CASES = {
    f"{name}_{str(dtype).removeprefix('torch.')}": (kind, dtype)
    for name, kind in [
        ("mobile", "MobileConvolutions"),
        ("long_attention", "LongAttention"),
        ("spelled_attention", "SpelledAttention"),
        ("paged_attention", "PagedAttention"),
        ("decoder_layers", "DecoderLayers"),
        ("quantized", "Quantized"),
        ("streamed", "Streamed"),
    ]
    for dtype in (torch.float32, torch.bfloat16, torch.float16)
}
ENTRIES |= {name: lambda _, case=case: of_kernels(*case) for name, case in KERNEL_CASES.items()}


@entry
def tf32(device):
    return of_kernels("Wide", torch.float32, tf32=True)


@entry
def own_kernels(device):
    """racecheck 13.0 ends in an internal error on a program with the vendors' bfloat16 kernels."""
    from tests.backend import operator_models as m

    return of_cases(m.Together(m.OwnAttention(torch.bfloat16), m.Int4().cpu()))


@entry
def tuned_products(device):
    from tests.backend import operator_models as m

    return of_cases(m.Attention(torch.float16), autotune=True, architectures=[100])


class Counter(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(16, 16)
        self.calls = nn.Buffer(torch.zeros(1))
        self.rows = nn.Buffer(torch.ones(4, 16))

    def forward(self, x, y):
        before = self.rows[1].clone()
        out = self.linear(x) + y
        self.calls.add_(1)
        self.rows[1] += out[0]
        return out, self.calls * 1, before


class Peek(nn.Module):
    """Only reads the counter's state, and under another name. Some outputs are its input."""

    def __init__(self, counter):
        super().__init__()
        self.inner = counter

    def forward(self, x):
        y = self.inner.rows.sum(0) + self.inner.linear(x)
        return y, y, x, x[1:].T


class Branch(nn.Module):
    """The host decides what runs, so no graph may be captured."""

    def forward(self, x):
        return torch.cond(x.sum() > 0, lambda x: x.sin(), lambda x: x * 2, (x,))


class Noise(nn.Module):
    def forward(self, x):
        return x + torch.rand_like(x), torch.multinomial(x[:4] + torch.arange(4), 3000, True)


class Outer(nn.Module):
    """Its scratch memory grows with the square of its input."""

    def forward(self, x):
        pairs = torch.stack([x, x])  # With a depth of 1, the product would be fused away.
        return (pairs.T @ pairs).amax(0) / 2


class Lookup(nn.Module):
    """Each input is an index in another way."""

    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(10, 4)

    def forward(self, tokens, rows, columns):
        x = self.table(tokens[None].long())[0]
        return x[rows] + x.index_select(1, columns).sum()


class RawStorage(nn.Module):
    """It depends on layouts that the exporter otherwise changes."""

    def __init__(self):
        super().__init__()
        self.convolution = nn.Conv2d(4, 6, 3)
        self.siblings = nn.ModuleList(nn.Linear(8, 16) for _ in range(2))

    def forward(self, x):
        results = self.convolution(x).sigmoid(), *(layer(x) for layer in self.siblings)
        return tuple(each.as_strided((7, 9), (10, 2), 1) * 2 for each in results)


@entry
def stateful(device):
    counter, batch = Counter().eval(), Dim("batch", max=300)
    methods = {
        "forward": (counter, (torch.randn(3, 16), torch.randn(3, 16))),
        "peek": (Peek(counter), (torch.randn(16, 16),)),
    }
    return Entry(
        methods, {"model": methods, "dynamic_shapes": {"forward": ({0: batch}, {0: batch})}}
    )


@entry
def awkward(device):
    x = (torch.randn(512),)
    methods = {"branch": (Branch(), x), "noise": (Noise(), x), "outer": (Outer(), x)}
    methods["lookup"] = (Lookup(), (torch.arange(3).int(), torch.arange(2), torch.arange(2)))
    methods["raw_storage"] = (RawStorage(), (torch.randn(2, 4, 8, 8),))
    patches = nn.Sequential(nn.Conv2d(3, 4, 4, 4), nn.AdaptiveAvgPool2d(3))
    methods["patches"] = (patches, (torch.randn(2, 3, 16, 24),))
    shapes = {"outer": ({0: Dim("size")},), "patches": (dict.fromkeys((0, 2, 3), Dim.DYNAMIC),)}
    return Entry(methods, {"model": methods, "dynamic_shapes": shapes})


@entry
def traps(device):
    from tests.backend import traps as t

    memory, free = t.Memory(), {0: Dim.DYNAMIC(max=64)}
    methods = {
        "store": (t.Store(memory), (torch.zeros(3),)),
        "recall": (t.Recall(memory), ()),
        "indices": (t.Indices(), (torch.ones(3), torch.zeros(7, dtype=torch.long))),
        "divisions": (t.Divisions(), (torch.arange(21), torch.arange(1, 22))),
        "sizes": (t.Sizes(), (torch.ones(30), torch.ones(8, 4))),
        "assorted": (t.Assorted(), (t.Assorted.example(),)),
    }
    shapes = {"indices": (free, None), "divisions": (free, free), "sizes": (free, free)}
    return Entry(methods, {"model": methods, "dynamic_shapes": shapes})


@entry
def generated(device):
    from tests.differential.programs import Batch

    batch = Batch(seed=6, count=12)
    return Entry(batch, batch.export_arguments(batch.accepted()))


@entry
def sampled(device):
    from tests.differential import samples

    names = ["fft.rfft", "fft.irfft2", "stft", "_upsample_bilinear2d_aa", "cdist", "median"]
    names += ["searchsorted", "histc", "nonzero", "nonzero_static", "masked_select", "cummax"]
    chosen = [each for name in names for each in samples.samples_of("operators", name, 2)]
    chosen.append(samples.Sample("var_mean/empty", torch.var_mean, [torch.ones(0, 3), 0], {}))
    chosen.append(samples.Sample("item", lambda x: x * x[0].item(), [torch.rand(5) + 2], {}))
    return Entry(chosen, samples.export_arguments(chosen))


class Derived(nn.Module):
    def forward(self, x, y):
        return x.view(-1, 2).sum(1) + y[1:]


class Parity(nn.Module):
    def forward(self, x, factor=2):
        return x * factor if x.shape[0] % 2 else x + 1


class Picky(nn.Module):
    @staticmethod
    def suits(rows, columns):
        return (
            rows * columns <= 300
            and math.ceil(rows * 2 / 3) < columns
            and torch.sym_max(rows, columns) - torch.sym_min(rows, columns) >= 2
            and torch.sym_int(rows * 2.5) > columns
            and rows**2 > 3 * columns
            and rows != 12
            and columns != 2 * rows
        )

    def forward(self, x):
        return x * 2 if self.suits(*x.shape) else x


class RoundingUp(nn.Module):
    """Tracing assumes nothing here, but Inductor does."""

    def forward(self, x):
        return nn.functional.avg_pool1d(x[None], 3, 2, ceil_mode=True)


class Diagonal(nn.Module):
    """Inductor assumes which side is the shorter, and that is as false at 1 as at 2."""

    def forward(self, x):
        return x.expand(4, -1).clone().diagonal(1).relu_()


@entry
def assuming(device):
    """Each method is right for only some of the sizes in its ranges."""
    half, free = Dim("half", min=1, max=20), {0: Dim.DYNAMIC(max=99)}
    methods = {
        "derived": (Derived(), (torch.randn(8), torch.randn(5))),
        "parity": (Parity(), (torch.randn(7),)),
        "scaled": (Parity(), (torch.randn(7), 3)),
        "picky": (Picky(), (torch.randn(9, 14),)),
        "rounding_up": (RoundingUp(), (torch.randn(19),)),
        "diagonal": (Diagonal(), (torch.randn(9),)),
    }
    shapes = {"derived": ({0: 2 * half}, {0: half + 1}), "scaled": (free, None)}
    shapes |= {"parity": (free,), "rounding_up": (free,), "diagonal": (free,)}
    shapes |= {"picky": (free | {1: free[0]},)}
    return Entry(methods, {"model": methods, "dynamic_shapes": shapes})


class Mixed(nn.Module):
    """XNNPACK takes the linear layers, which leaves several partitions for ours."""

    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(8, 8), nn.Linear(8, 8)

    def forward(self, x):
        x = self.first(torch.erf(x) * torch.tensor([0.5] * 8, dtype=torch.float64).float())
        x = self.second(x.cumsum(1) + torch.arange(8) // 3)
        return torch.atan(x).reshape(x.shape[0] * 2, 4), x.argmax(1) + torch.tensor(2**40 + 1)


@entry
def mixed(device):
    return Entry(Mixed().eval())


def export_after_xnnpack(model, device, folder):
    from executorch.backends.xnnpack.partition.config import LinearConfig
    from executorch.backends.xnnpack.partition.config.xnnpack_config import ConfigPrecisionType
    from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
    from executorch.exir import to_edge_transform_and_lower

    ours = executorch_aoti.CudaPartitioner if device == "cuda" else executorch_aoti.HostPartitioner
    theirs = XnnpackPartitioner([LinearConfig], ConfigPrecisionType.FP32)
    shapes = ({0: Dim("batch", max=16)},)
    exported = torch.export.export(model, (torch.randn(4, 8),), dynamic_shapes=shapes)
    program = to_edge_transform_and_lower(
        exported, partitioner=[theirs, ours(data_name="weights")]
    ).to_executorch()
    program.save(str(folder / "model.pte"))
    program.write_tensor_data_to_file(str(folder))


@entry
def forms(device):
    from tests.backend import forms

    return Entry(forms.eager(), forms.export_arguments())


# Machines with a GPU may have no network, so the real models have seeded weights there.


@entry
def resnet18(device):
    from examples import resnet18

    model = resnet18.load_model(pretrained=device == "cpu")
    return Entry(model, {"model": model, "inputs": (torch.randn(1, 3, 224, 224),)})


@entry
def minilm(device):
    import transformers

    sizes = {"hidden_size": 384, "num_hidden_layers": 6, "intermediate_size": 1536}
    model = transformers.BertModel(transformers.BertConfig(**sizes)).eval()
    inputs = (torch.randint(1000, (2, 12)), torch.ones(2, 12, dtype=torch.long))
    shape = {0: Dim("batch", max=64), 1: Dim("length", max=256)}
    return Entry(model, {"model": model, "inputs": inputs, "dynamic_shapes": (shape, shape)})


def language_model_in(precision, device):
    from executorch_aoti._sources import language

    from examples.int4 import Int4Linear
    from tests.backend import pretrained

    # SmolLM2's, in fewer layers.
    sizes = {"vocab_size": 49152, "hidden_size": 576, "intermediate_size": 1536}
    sizes |= {"num_attention_heads": 9, "num_key_value_heads": 3, "initializer_range": 0.02}
    model = pretrained.causal(**sizes, num_hidden_layers=4, tie_word_embeddings=True)
    if precision == "int4":
        for name, each in list(model.model.layers.named_modules()):
            if isinstance(each, nn.Linear):
                model.model.layers.set_submodule(name, Int4Linear(each))
        model.cuda()
    model = model if precision == "float32" else model.bfloat16()
    return Entry(model, dict(language.recipe(model, None, 256, device == "cuda").arguments))


@entry
def language_model(device):
    return language_model_in("float32", device)


@entry
def language_model_bfloat16(device):
    return language_model_in("bfloat16", device)


@entry
def language_model_int4(device):
    return language_model_in("int4", device)


@entry
def whisper(device):
    import transformers
    from executorch_aoti._sources import whisper

    kind = transformers.WhisperForConditionalGeneration
    model = kind(transformers.WhisperConfig()).eval()  # The default sizes are tiny's.
    return Entry(model, whisper.recipe(model, transformers.WhisperFeatureExtractor(), 64).arguments)


@entry
def chat(device):
    from tests.backend import pretrained

    def by_the_command(folder):
        source = pretrained.saved(model, folder.with_name("chat-source"))
        command = [sys.executable, "-m", "buildkit", "export", f"hf:{source}", folder]
        with folder.with_suffix(".txt").open("w") as report:
            subprocess.run([*command, "--device", device], check=True, stdout=report)

    return Entry(model := pretrained.chat_model(), write=by_the_command)


class Spreading(nn.Module):
    """Convolutions whose taps do not fill their strides evenly."""

    def __init__(self, dtype):
        super().__init__()
        layers = [
            nn.ConvTranspose2d(3, 4, 3, 2, 1, 1),
            nn.ConvTranspose2d(3, 3, (2, 3), (3, 2), dilation=(1, 2), groups=3),
            nn.ConvTranspose2d(3, 2, 4, 2, 1),
            nn.Conv2d(3, 8, 7, 2, 3),
        ]
        self.layers, self.dtype = nn.ModuleList(layers).to(dtype), dtype

    def forward(self, image):
        return [each(image.to(self.dtype)).float() for each in self.layers]


class SmallSiblings(nn.Module):
    def __init__(self):
        from torchao import quantization as q

        super().__init__()
        self.one, self.other = nn.Linear(512, 512), nn.Linear(512, 512)
        q.quantize_(self.requires_grad_(False), q.IntxWeightOnlyConfig(torch.int4, q.PerGroup(128)))

    def forward(self, x):
        return self.one(x) * self.other(x)


class Logarithm(nn.Module):
    def forward(self, x):
        return torch.stack([x.log(), x.rsqrt().log(), x.sqrt().log(), x.pow(0.3).log()])


class PaddedBools(nn.Module):
    def forward(self, flags):
        return torch.where(nn.functional.pad(flags, (3, 29)), 2.0, 5.0)


class UnevenChunks(nn.Module):
    def forward(self, x):
        return x + torch.arange(300, device=x.device) // 24


@entry
def edges(device):
    dtype = torch.bfloat16 if device == "cuda" else torch.float32
    methods = {
        "convolutions": (Spreading(dtype).eval(), (torch.randn(1, 3, 10, 12),)),
        "siblings": (SmallSiblings().eval(), (torch.randn(2, 512),)),
        "tiny": (Logarithm(), (torch.full((8,), 1e-40),)),
        "chunks": (UnevenChunks(), (torch.randn(3, 300),)),
        "bools": (PaddedBools(), (torch.ones(64, dtype=torch.bool),)),
    }
    return Entry(methods, {"model": methods})


@entry
def smollm(device):
    def by_name(folder):
        executorch_aoti.export_pretrained(SMOLLM, folder, device=device, max_length=300)

    return Entry(None, write=by_name)


def of_architecture(name):
    def make(device):
        from tests.backend import pretrained

        def by_name(folder):
            source = pretrained.saved(model, folder.with_name(f"{name}-source"))
            executorch_aoti.export_pretrained(source, folder, device=device)

        return Entry(model := pretrained.ARCHITECTURES[name](), write=by_name)

    return make


@entry
def seeing(device):
    from tests.backend import pretrained

    def by_name(folder):
        source = folder.with_name("seeing-source")
        model.save_pretrained(source), pretrained.gemma_3_processor().save_pretrained(source)
        executorch_aoti.export_pretrained(source, folder, device=device, max_length=300)

    return Entry(model := pretrained.gemma_3(), write=by_name)


@entry
def hearing(device):
    from tests.backend import voxtral

    def by_name(folder):
        source = voxtral.saved(model, folder.with_name("hearing-source"))
        executorch_aoti.export_pretrained(source, folder, device=device)

    return Entry(model := voxtral.model(), write=by_name)


@entry
def int4_experts(device):
    from tests.backend import pretrained

    def by_name(folder):
        source = pretrained.saved(model, folder.with_name("int4-source"))
        executorch_aoti.export_pretrained(source, folder, device=device, quantize="int4")

    sizes = {"hidden_size": 128, "intermediate_size": 256, "initializer_range": 0.05}
    return Entry(
        model := pretrained.causal("mixtral", **sizes, **pretrained.CONTEXT), write=by_name
    )


LANGUAGE_MODELS = (
    "windows",
    "long_rope",
    "experts",
    "learned_positions",
    "own_attention",
    "rereading",
    "delta_rule",
    "mamba",
)
ENTRIES |= {name: of_architecture(name) for name in LANGUAGE_MODELS}


def of_task(name, dtype):
    def write(device, folder):
        from tests.backend import tasks

        source = tasks.TINY[name](folder.with_name(f"{folder.name}-source"))
        executorch_aoti.export_pretrained(source, folder, device=device, dtype=dtype)

    return lambda device: Entry(None, write=lambda folder: write(device, folder))


TASKS = ("embedder", "tagger", "image_classifier", "contrastive", "detector", "recogniser", "t5")
ENTRIES |= {name: of_task(name, None) for name in TASKS}
ENTRIES |= {f"half_{name}": of_task(name, torch.bfloat16) for name in TASKS}


@entry
def llm_runners(device):
    from examples import llm_runners

    model = llm_runners.TinyModel().eval()
    return Entry(model, llm_runners.export_arguments(model))


def export(name, device, folder):
    Path(folder).mkdir(parents=True, exist_ok=True)
    chosen = build(name, device)
    if chosen.write:
        chosen.write(Path(folder))
    elif chosen.arguments:
        executorch_aoti.export(**chosen.arguments, folder=folder, device=device)
    else:
        export_after_xnnpack(chosen.model, device, Path(folder))


if __name__ == "__main__":
    export(*sys.argv[1:])
