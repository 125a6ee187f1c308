"""Export pretrained ResNet-18, run it, and compare it with eager PyTorch. Needs timm."""

import argparse

import executorch_aoti
import timm
import torch


def load_model(pretrained: bool = True) -> torch.nn.Module:
    return timm.create_model("resnet18.a1_in1k", pretrained=pretrained).eval()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--out", default="out/resnet18")
    arguments = parser.parse_args()

    model, image = load_model(), torch.randn(1, 3, 224, 224)
    path = executorch_aoti.export(model, (image,), arguments.out, device=arguments.device)
    (logits,) = executorch_aoti.load(path)(image)

    expected = model(image).detach()
    error = (logits - expected).norm() / expected.norm()
    print(f"class {logits.argmax()}, error against eager: {error:.1e}")


if __name__ == "__main__":
    main()
