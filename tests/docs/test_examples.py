"""Each example as its user runs it, with the real weights on the host."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

SMALL_ERROR = r"error against eager: \d\.\de-0[5-9]"


def printed(name, folder, *arguments):
    command = [sys.executable, "-m", f"examples.{name}", "--device=cpu", f"--out={folder}"]
    root = Path(__file__).parents[2]
    done = subprocess.run([*command, *arguments], cwd=root, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    return done.stdout


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("resnet18", SMALL_ERROR),
        ("language_model", "The capital of France is( \\w+){5}"),
        ("llm_runners", r"image and text: \S"),
    ],
)
def test_it_prints_its_result(name, expected, tmp_path):
    assert re.search(expected, printed(name, tmp_path))


@pytest.mark.skipif(not shutil.which("espeak-ng"), reason="needs espeak-ng to speak")
def test_whisper_prints_what_was_said(tmp_path):
    wav = tmp_path / "speech.wav"
    words = "Good morning. One, two, three."
    subprocess.run(["espeak-ng", "-v", "en-us", "-s", "140", "-w", wav, words], check=True)
    assert "good morning" in printed("whisper", tmp_path, wav).lower()
