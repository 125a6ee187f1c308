"""The images of a conversation, as the embeddings that the engine takes."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy

from executorch_aoti._errors import InputError
from executorch_aoti._module import Module
from executorch_aoti._running import images, sight
from executorch_aoti._running.records import Sight

_SOURCES = ("path", "image", "data", "url")
_REMEMBERED_TILES = 32  # A conversation brings its images again in every turn.


class Eyes:
    def __init__(self, module: Module, own: Sight) -> None:
        method, shape = module.method(sight.METHOD), (1, *own.tile, 3)

        @functools.lru_cache(_REMEMBERED_TILES)
        def see(tile: bytes) -> Any:
            return numpy.array(method(numpy.frombuffer(tile, "uint8").reshape(shape).copy())[0])

        self._see, self._sight = see, own

    def look(self, prompt: str, parts: Sequence[Mapping[str, Any]], limit: int) -> tuple[str, Any]:
        """The prompt with room for the images of these parts, and their tiles."""
        texts, tiles = [], []
        for part in parts:
            text, own = sight.laid_out(self._sight, images.read(_source_of(part)))
            texts.append(text)
            tiles += own
            if len(tiles) * self._sight.tokens_of_a_tile >= limit:
                raise InputError(
                    f"the images take more than the {limit} tokens that the cache holds. Send "
                    "fewer, or load with a larger max_length"
                )
        return sight.expanded(self._sight, prompt, texts), tiles

    def embeddings(self, tokens: Sequence[int], tiles: Sequence[Any]) -> list[tuple[int, Any]]:
        starts = sight.starts(self._sight, tokens, len(tiles))
        return [
            (start, self._see(tile.tobytes())) for start, tile in zip(starts, tiles, strict=True)
        ]


def _source_of(part: Mapping[str, Any]) -> Any:
    source = next((part[name] for name in _SOURCES if part.get(name) is not None), None)
    if source is None or (isinstance(source, str) and "://" in source):
        raise InputError('an image needs a file, and no URL is fetched. Give it as {"path": ...}')
    return source
