"""Transcribe a WAV file with Whisper-tiny. Needs transformers, but only to export."""

import argparse

import executorch_aoti
import torch

NAME = "openai/whisper-tiny"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("wav")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--out", default="out/whisper")
    arguments = parser.parse_args()

    executorch_aoti.export_pretrained(NAME, arguments.out, device=arguments.device)
    print("".join(executorch_aoti.Generator(arguments.out).transcribe(arguments.wav)).strip())


if __name__ == "__main__":
    main()
