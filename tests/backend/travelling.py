"""Export small models of each kind for GPUs that are elsewhere: FOLDER ARCHITECTURE...

Each folder holds eager's outputs, so `buildkit verify --program` judges it on the GPU machine.
"""

import sys
from pathlib import Path

import executorch_aoti
import torch
import transformers as t
from executorch_aoti._sources import recipe

from benchmarks import models, networks

SMALL = {
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
}
TEXT = {"vocab_size": 500, "bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 0}
SPEECH = {"d_model": 64, "decoder_start_token_id": 1, "begin_suppress_tokens": None}
for side in ("encoder", "decoder"):
    SPEECH |= {f"{side}_layers": 1, f"{side}_attention_heads": 2, f"{side}_ffn_dim": 128}


def on_images(model, side=64):
    workload = models.on_images(model, 2, side)
    return model.eval().half(), (workload.calls[0][0].half(),)


def encoders():
    mobile = t.MobileNetV2Config(depth_multiplier=0.25, tf_padding=False, finegrained_output=False)
    convnext = t.ConvNextConfig(
        hidden_sizes=[16, 32, 48, 64], depths=[1] * 4, layer_scale_init_value=0.5
    )
    bert = models.FirstOutput(t.BertModel(t.BertConfig(**SMALL, **TEXT)))
    return {
        "resnet18": on_images(models.build("resnet18").model, 224),
        "mobilenet": on_images(models.FirstOutput(t.MobileNetV2Model(mobile))),
        "convnext": on_images(models.FirstOutput(t.ConvNextModel(convnext))),
        "unet": on_images(networks.UNet((8, 16, 32))),
        "vit": on_images(models.FirstOutput(t.ViTModel(t.ViTConfig(**SMALL, image_size=64)))),
        "bert": (bert.eval().half(), (torch.randint(500, (2, 40)),)),
    }


def decoders():
    return {
        "gpt2": t.GPT2LMHeadModel(t.GPT2Config(n_embd=64, n_layer=2, n_head=2, **TEXT)),
        "llama": t.LlamaForCausalLM(
            t.LlamaConfig(**SMALL, **TEXT, num_key_value_heads=1)
        ).bfloat16(),
        "whisper": t.WhisperForConditionalGeneration(t.WhisperConfig(**SPEECH, **TEXT)).half(),
    }


def main(root, *architectures):
    torch.manual_seed(0)
    for name, (model, inputs) in encoders().items():
        if not Path(root, name, "export.json").exists():
            arguments = {"model": model, "inputs": inputs}
            recipe.write(recipe.Recipe(arguments), Path(root, name), architectures=architectures)
    for name, model in decoders().items():
        if not Path(root, name, "export.json").exists():
            executorch_aoti.export_pretrained(
                model.eval(), Path(root, name), architectures=architectures
            )


if __name__ == "__main__":
    main(*sys.argv[1:])
