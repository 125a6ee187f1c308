"""Tasks on images and sound, against transformers' pipelines."""

import io

import numpy
import pytest
import soundfile
import torch
import transformers
from executorch_aoti import InputError
from executorch_aoti._running import images
from executorch_aoti._sources.tasks import pixels
from executorch_aoti._sources.tasks.common import NoTask
from PIL import Image
from transformers.image_utils import load_image

from tests.backend import tasks
from tests.backend.tasks import assert_same, photo

PHOTOS = [photo(150, 100), photo(61, 97), photo(150, 100).rotate(180)]


def reference(task, folder):
    """With Pillow's scaling, which torchvision's rounds otherwise."""
    processor = transformers.AutoImageProcessor.from_pretrained(folder, backend="pil")
    return transformers.pipeline(task, str(folder), image_processor=processor, device="cpu")


@pytest.mark.parametrize(
    ("mode", "name"),
    [("RGB", "a.jpg"), ("CMYK", "a.jpg"), ("L", "a.png"), ("RGBA", "a.png"), ("P", "a.png")],
)
def test_an_image_is_read_as_transformers_reads_it(mode, name, tmp_path):
    image, exif, path = PHOTOS[0].convert(mode), Image.Exif(), tmp_path / name
    if mode == "RGBA":
        image.putalpha(PHOTOS[2].convert("L"))
    exif[0x0112] = 6  # On its side.
    image.save(path, exif=exif)
    expected = load_image(str(path))
    assert expected.size == (100, 150)
    with Image.open(path) as opened:
        for source in (path, path.read_bytes(), io.BytesIO(path.read_bytes()), opened):
            assert images.read(source).tobytes() == expected.tobytes()


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_what_is_no_image(tmp_path, monkeypatch):
    PHOTOS[0].save(path := tmp_path / "a.jpg")
    for source, message in (
        (b"words", "no format"),
        (path.read_bytes()[:2000], "damaged"),
        (tmp_path / "absent.png", "No such file"),
        (3, "no image"),
    ):
        with pytest.raises(InputError, match=message):
            images.read(source)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10_000)
    with pytest.raises(InputError, match="more than 10,000 pixels"):
        images.read(path)


@pytest.mark.parametrize(
    "name",
    ["ViT", "ConvNext", "CLIP", "DeiT", "MobileViT", "Levit", "PoolFormer", "Detr", "RTDetr"],
)
def test_a_processor_is_matched(name):
    processor = getattr(transformers, f"{name}ImageProcessor")()
    framing, prepare = pixels.matched(processor)
    for image in (photo(301, 702), photo(50, 50)):
        found = prepare(torch.from_numpy(framing.pixels(image))[None])[0]
        error = (found - pixels.processed(processor, image)).abs().max()
        assert error < 3 * prepare.gains.max()


def test_a_processor_that_does_more_is_refused():
    processor = transformers.ViTImageProcessor(do_pad=True, pad_size={"height": 256, "width": 256})
    with pytest.raises(NoTask, match="ViTImageProcessor does more"):
        pixels.matched(processor)


def test_image_classification(tmp_path):
    tasks.image_classifier(tmp_path)
    ours, theirs = tasks.eager(tmp_path), reference("image-classification", tmp_path)
    assert_same(ours(PHOTOS * 6), theirs(PHOTOS * 6))
    assert_same(ours(PHOTOS[0], top_k=2), theirs(PHOTOS[0], top_k=2))


@pytest.mark.parametrize("family", ["clip", "siglip"])
def test_labels_of_the_callers(family, tmp_path):
    tasks.contrastive(tmp_path, family)
    ours, theirs = tasks.eager(tmp_path), reference("zero-shot-image-classification", tmp_path)
    options = {"candidate_labels": ["the cat", "Berlin", "a"]}
    assert_same(ours(PHOTOS, **options), theirs(PHOTOS, **options))
    with pytest.raises(InputError, match="candidate_labels is missing"):
        ours(PHOTOS[0])


def test_object_detection(tmp_path):
    ours, theirs = tasks.eager(tasks.detector(tmp_path)), reference("object-detection", tmp_path)
    for image in (*PHOTOS, photo(300, 100)):
        assert_same(found := ours(image, threshold=0.05), theirs(image, threshold=0.05))
        assert found
    with pytest.raises(InputError, match="too narrow"):
        ours(photo(300, 10))


def test_speech_recognition(tmp_path):
    ours = tasks.eager(tasks.recogniser(tmp_path))
    theirs = transformers.pipeline("automatic-speech-recognition", str(tmp_path), device="cpu")
    samples = numpy.random.default_rng(0).normal(0.1, 0.1, 70_001).astype("float32")
    soundfile.write(path := tmp_path / "a.wav", samples, 16_000, "FLOAT")
    for options in ({}, {"return_timestamps": "word"}, {"chunk_length_s": 2}):
        assert_same(ours(path, **options), theirs(samples, **options))
    assert ours({"raw": samples, "sampling_rate": 16_000}) == ours(path) != {"text": ""}
    with pytest.raises(InputError, match="too short"):
        ours(samples[:100])
