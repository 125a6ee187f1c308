"""Models with real weights, from a text or a file to the result."""

import os
import shutil
from pathlib import Path

import executorch_aoti
import pytest
import soundfile
import soxr
import transformers
from PIL import Image
from sentence_transformers import CrossEncoder, SentenceTransformer
from sklearn.datasets import load_sample_images

from tests.backend import servers, tasks
from tests.backend.checks import run
from tests.backend.tasks import assert_same
from tests.backend.test_commands import result_of

pytestmark = pytest.mark.slow

STORY = "Ada Lovelace left London for Zürich, where she joined the Red Cross. "
TEXTS = [STORY, "A cat sleeps on the sofa.", "  Ça va? 東京 🙂 ", "", STORY * 9]


@pytest.fixture
def exported(tmp_path):
    def export(name):
        root = Path(os.environ.get("BUILDKIT_TEST_PROGRAMS") or tmp_path)
        if not (folder := root / "tasks" / Path(name).name).exists():
            result_of("export", f"hf:{name}", folder, "--device", "cpu")
        return folder

    return export


@pytest.fixture
def photos(tmp_path):
    temple, flower = map(Image.fromarray, load_sample_images().images)
    exif = Image.Exif()
    exif[0x0112] = 6
    temple.save(tmp_path / "a.jpg")
    flower.convert("CMYK").save(tmp_path / "b.jpg", exif=exif)
    temple.convert("L").crop((0, 200, 640, 380)).save(tmp_path / "c.png")
    return [str(tmp_path / each) for each in ("a.jpg", "b.jpg", "c.png")]


def both(exported, name, **options):
    ours = executorch_aoti.pipeline(exported(name))
    return ours, transformers.pipeline(ours.name, name, device="cpu", **options)


def with_pillow(name):
    """torchvision's scaling rounds some pixels the other way."""
    return {"image_processor": transformers.AutoImageProcessor.from_pretrained(name, backend="pil")}


def test_embeddings(exported):
    name, texts = "sentence-transformers/all-MiniLM-L6-v2", [*TEXTS, STORY * 50]
    expected = SentenceTransformer(name, device="cpu").encode(texts)
    assert_same(executorch_aoti.pipeline(exported(name))(texts), expected, 1e-5)


def test_reranking(exported):
    name = "cross-encoder/ms-marco-MiniLM-L6-v2"
    pairs = [("Where did Ada go?", each) for each in (*TEXTS, STORY * 50)]
    expected = CrossEncoder(name, device="cpu").predict(pairs)
    assert_same(executorch_aoti.pipeline(exported(name))(pairs), expected)


def test_entities(exported):
    ours, theirs = both(exported, "dslim/bert-base-NER")
    for strategy in ("none", "simple", "max"):
        options = {"aggregation_strategy": strategy}
        assert_same(ours(TEXTS, **options), theirs(TEXTS, **options))


@pytest.mark.parametrize("name", ["google/vit-base-patch16-224", "timm/resnet18.a1_in1k"])
def test_image_classification(name, exported, photos):
    ours, theirs = both(exported, name, **({} if "timm" in name else with_pillow(name)))
    assert_same(ours(photos), theirs(photos))


def test_object_detection(exported, photos):
    ours, theirs = both(exported, name := "facebook/detr-resnet-50", **with_pillow(name))
    for each in photos:
        assert_same(found := ours(each, threshold=0.1), theirs(each, threshold=0.1), 1e-3)
        assert found


@pytest.mark.skipif(not shutil.which("espeak-ng"), reason="needs espeak-ng to speak")
def test_speech(exported, tmp_path):
    ours, theirs = both(exported, name := "facebook/wav2vec2-base-960h")
    run("espeak-ng", "-v", "en-us", "-s", "140", "-w", wav := tmp_path / "a.wav", STORY * 2)
    samples = soxr.resample(*soundfile.read(wav, dtype="float32"), 16_000)
    assert_same(ours(wav, return_timestamps="word"), theirs(samples, return_timestamps="word"))
    assert result_of("run", exported(name), "--audio", wav)["result"] == theirs(samples)


def test_t5(exported):
    folder = exported(name := "google/flan-t5-small")
    generator = executorch_aoti.Generator(folder)
    for prompt in ("Translate to German: How old are you?", f"Summarize: {STORY * 9}", ""):
        list(generator.complete(prompt, max_tokens=40))
        assert generator.tokens == tasks.generated(name, prompt, max_new_tokens=40)
    result = result_of("run", folder, "--prompt", STORY, "--max-tokens", 30)
    assert result["tokens"] == tasks.generated(name, STORY, max_new_tokens=30)
    with servers.serving(folder) as server:
        asked = {"model": "any", "prompt": STORY, "max_tokens": 30}
        assert server.client.completions.create(**asked).choices[0].text == result["text"]
        pieces = server.client.completions.create(**asked, stream=True, stop=" ")
        assert "".join(each.choices[0].text for each in pieces) == result["text"].split()[0]


def test_a_compiled_search_with_beams(exported, tmp_path):
    source = tasks.rewriter(tmp_path / "tiny-bart", "bart", num_beams=3, no_repeat_ngram_size=2)
    generator = executorch_aoti.Generator(exported(source))
    for text in tasks.TEXTS:
        list(generator.complete(text))
        assert generator.tokens == tasks.generated(source, text)
