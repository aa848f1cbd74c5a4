"""Embedding texts that are longer than a sentence model's limit, in pieces that fit."""

import re
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

BREAKS = (re.compile(r"[.!?]\s|\u3002"), re.compile(r"\s"))  # a sentence's end, or else a word's


def encode_whole(model: Any, texts: list[str]) -> NDArray[np.float32]:
    """Embed each text with a `SentenceTransformer`, reading it to its end."""
    from transformers import PreTrainedTokenizerBase

    # The long texts stay in, since a batch's padding changes the last bits of the short ones.
    vectors: NDArray[np.float32] = model.encode(texts, show_progress_bar=False)
    tokenizer = getattr(model, "tokenizer", None)
    if not isinstance(tokenizer, PreTrainedTokenizerBase):  # word vectors have no limit
        return vectors
    prompt = model.prompts.get(model.default_prompt_name) or ""

    def tokens_in(text: str) -> int:
        return len(tokenizer(prompt + text, verbose=False)["input_ids"])

    split = {row: _pieces(text, tokens_in, model.max_seq_length) for row, text in enumerate(texts)}
    long = {row: pieces for row, pieces in split.items() if len(pieces) > 1}
    pieces = [piece for each in long.values() for piece, _ in each]
    embedded, added = iter(model.encode(pieces, show_progress_bar=False)), tokens_in("")
    for row, each in long.items():
        weights = [max(tokens - added, 1) for _, tokens in each]
        vectors[row] = _combined(np.stack([next(embedded) for _ in each]), weights)
    return vectors


def _pieces(text: str, tokens_in: Callable[[str], int], limit: int) -> list[tuple[str, int]]:
    """Halve a text until each piece fits, and return the pieces with their counts of tokens."""
    if (tokens := tokens_in(text)) <= limit or len(text) < 3:
        return [(text, tokens)]
    third = len(text) // 3
    found = ([match.end() for match in each.finditer(text, third, 2 * third)] for each in BREAKS)
    places = next(filter(None, found), [len(text) // 2])
    cut = min(places, key=lambda place: abs(2 * place - len(text)))
    halves = text[:cut].rstrip(), text[cut:].lstrip()
    return [piece for half in halves for piece in _pieces(half, tokens_in, limit)]


def _combined(vectors: NDArray[np.float32], weights: list[int]) -> NDArray[np.float32]:
    """Take the weighted mean, rescaled to the mean norm, which averaging would shrink."""
    mean = np.average(vectors, axis=0, weights=weights)
    norm = np.average(np.linalg.norm(vectors, axis=1), weights=weights)
    return mean * norm / (np.linalg.norm(mean) or 1)
