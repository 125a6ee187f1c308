"""Tasks through the commands and the server."""

import json

import pytest
from executorch_aoti import InputError, export_pretrained, load
from executorch_aoti._running.serving import app, parts
from executorch_aoti._running.serving.replies import Refusal
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules
from starlette.testclient import TestClient

from tests.backend import forks, servers, tasks
from tests.backend.checks import run_python
from tests.backend.tasks import LONG, TEXTS, assert_same
from tests.backend.test_commands import buildkit
from tests.backend.test_tasks_text import CLASSIFIER, embedder

pytestmark = pytest.mark.xdist_group("tasks")


@pytest.fixture(scope="module")
def embedding(tmp_path_factory):
    """An exported folder, and the model that it came from."""
    source, folder = tmp_path_factory.mktemp("model"), tmp_path_factory.mktemp("exported")
    after = modules.Pooling(32, ("cls", "mean")), modules.Dense(64, 8), modules.Normalize()
    embedder(source, *after, prompts={"query": "the Q: "})
    forks.call(export_pretrained, source, folder, device="cpu")
    return folder, SentenceTransformer(str(source), device="cpu")


def test_run_gives_embeddings(embedding):
    folder, model = embedding
    done = buildkit("run", folder, "--text", TEXTS[0], "--text", LONG)
    assert_same(json.loads(done.stdout), model.encode([TEXTS[0], LONG]).tolist())
    done = buildkit("run", folder, "--image", "photo.jpg")
    assert done.returncode == 2 and "Give it --text" in done.stderr


def test_forward_still_gives_the_states_of_tokens(embedding):
    folder, model = embedding
    batch = model.tokenizer(TEXTS, padding=True, return_tensors="pt")
    expected = model[0].auto_model(**batch).to_tuple()
    assert_same(
        [each.numpy() for each in load(folder / "model.pte")(**batch)],
        [each.detach().numpy() for each in expected],
    )


def test_a_pipeline_needs_no_torch(embedding):
    script = """
        import sys
        sys.modules["torch"] = sys.modules["transformers"] = None
        import executorch_aoti
        assert executorch_aoti.pipeline(sys.argv[1])(["a", "the cat"]).shape == (2, 8)
    """
    run_python(script, embedding[0])


def test_the_route_for_embeddings(embedding):
    folder, model = embedding
    with servers.serving(folder) as server:
        reply = server.client.embeddings.create(model="any", input=TEXTS)  # It asks for base64.
        assert_same([each.embedding for each in reply.data], model.encode(TEXTS).tolist())
        assert reply.usage.prompt_tokens == sum(map(len, model.tokenizer(TEXTS).input_ids))
        body = {"input": "cat", "dimensions": 4, "prompt_name": "query"}
        expected = model.encode_query("cat", truncate_dim=4, normalize_embeddings=True)
        (found,) = server.post("/v1/embeddings", body).json()["data"]
        assert_same(found["embedding"], expected.tolist())
        for path, body, message in (
            ("embeddings", {"input": []}, "from 1 to 2048"),
            ("embeddings", {"input": [1, 2]}, "must be text"),
            ("embeddings", {"input": "a", "dimensions": 9}, "from 1 to 8"),
            ("embeddings", {"input": "a", "prompt_name": "none"}, "no prompt is named"),
            ("completions", {"prompt": "a"}, "Use /v1/embeddings"),
        ):
            reply = server.post(f"/v1/{path}", body)
            assert reply.status_code == 400 and message in reply.json()["error"]["message"]


def test_the_route_for_reranking(tmp_path):
    task = tasks.eager(tasks.text_model(tmp_path, CLASSIFIER, num_labels=1))
    client = TestClient(app.Service(task, "ranker", 1).routes())
    body = {"query": "cat", "documents": [{"text": TEXTS[0]}, *TEXTS[1:]], "top_n": 4}
    found = client.post("/v1/rerank", json=body | {"return_documents": True}).json()["results"]
    assert [[r["index"], r["relevance_score"], r["document"]["text"]] for r in found] == [
        list(each.values()) for each in task.rank("cat", TEXTS, top_k=4, return_documents=True)
    ]
    assert client.post("/v1/rerank", json=body | {"top_n": 0}).status_code == 400


def test_a_task_that_has_no_route(tmp_path):
    with pytest.raises(InputError, match="no route for text-classification"):
        app.Service(tasks.eager(tasks.text_model(tmp_path, CLASSIFIER)), "any", 1)


def test_media_come_only_in_the_request():
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,YWJj"}}
    sound = {"type": "input_audio", "input_audio": {"data": "YWJj", "format": "wav"}}
    assert parts.decoded(image, "part") == {"type": "image", "data": b"abc"}
    assert parts.decoded(sound, "part") == {"type": "audio", "data": b"abc"}
    with pytest.raises(Refusal, match="fetches nothing"):
        parts.decoded(image | {"image_url": {"url": "photo.png"}}, "part")
    with pytest.raises(ValueError, match=r"part\.type must be"):
        parts.decoded({"type": "image", "path": "photo.png"}, "part")
    with pytest.raises(ValueError, match="not base64"):
        parts.decoded(sound | {"input_audio": {"data": "?"}}, "part")
