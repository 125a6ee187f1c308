"""/v1/embeddings, as OpenAI has it, and /v1/rerank, as Cohere and Jina have it."""

import base64
import dataclasses
from collections.abc import Sequence
from typing import Any, Literal

import numpy

from executorch_aoti._running.serving import choices
from executorch_aoti._running.serving.replies import Document, Refusal, Reply
from executorch_aoti._running.tasks import labels
from executorch_aoti._running.tasks.classification import TextClassification
from executorch_aoti._running.tasks.embedding import Embedding, unit

_MOST_TEXTS = 2048
_MOST_CHARACTERS = 2**24  # Of a query, once for each document.


@dataclasses.dataclass(frozen=True)
class _Embedding:
    input: str | Sequence[str]
    encoding_format: Literal["float", "base64"] = "float"
    dimensions: int | None = None
    prompt_name: str | None = None  # Not OpenAI's.


@dataclasses.dataclass(frozen=True)
class _Passage:
    text: str


@dataclasses.dataclass(frozen=True)
class _Ranking:
    query: str
    documents: Sequence[str | _Passage]
    top_n: int | None = None
    return_documents: bool = False


def _refuse_other_counts(texts: Sequence[str], field: str) -> None:
    if not 1 <= len(texts) <= _MOST_TEXTS:
        raise Refusal(400, f"{field} must have from 1 to {_MOST_TEXTS} texts", field)


def embed(task: Embedding, model: str, body: Any) -> Reply:
    fields: _Embedding = choices.read(_Embedding, body)
    texts = [fields.input] if isinstance(fields.input, str) else fields.input
    _refuse_other_counts(texts, "input")
    if fields.dimensions is not None and not 1 <= fields.dimensions <= task.width:
        raise Refusal(400, f"dimensions must be from 1 to {task.width}", "dimensions")

    def written(vector: Any) -> Any:
        if fields.dimensions:  # It keeps its length, so one of length 1 still has that.
            vector = unit(vector[: fields.dimensions]) * numpy.linalg.norm(vector)
        if fields.encoding_format == "float":
            return vector.tolist()
        return base64.b64encode(vector.astype("<f4").tobytes()).decode()

    def whole() -> Document:
        vectors, tokens = task.counted(texts, prompt_name=fields.prompt_name)
        data = [
            {"object": "embedding", "index": at, "embedding": written(each)}
            for at, each in enumerate(vectors)
        ]
        usage = {"prompt_tokens": tokens, "total_tokens": tokens}
        return {"object": "list", "model": model, "data": data, "usage": usage}

    return Reply([], whole, None)


def rerank(task: TextClassification, model: str, body: Any) -> Reply:
    fields: _Ranking = choices.read(_Ranking, body)
    texts = [each if isinstance(each, str) else each.text for each in fields.documents]
    _refuse_other_counts(texts, "documents")
    if len(fields.query) * len(texts) > _MOST_CHARACTERS:
        raise Refusal(400, "the query is too long for so many documents. Shorten it", "query")
    if fields.top_n is not None and fields.top_n < 1:
        raise Refusal(400, "top_n must be at least 1", "top_n")

    def whole() -> Document:
        scores, tokens = task.counted([(fields.query, each) for each in texts])
        results = [
            {"index": at, "relevance_score": float(scores[at])}
            | ({"document": {"text": texts[at]}} if fields.return_documents else {})
            for at in labels.best_first(scores)[: fields.top_n]
        ]
        return {"model": model, "results": results, "usage": {"total_tokens": tokens}}

    return Reply([], whole, None)
