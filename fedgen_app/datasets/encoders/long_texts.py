"""Embed texts that are longer than a sentence model's limit, in chunks that fit."""

import re
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

BREAKS = (re.compile(r"[.!?]\s|\u3002"), re.compile(r"\s"))  # a sentence's end, or else a word's


def encode_long_texts(model: Any, texts: list[str]) -> NDArray[np.float32]:
    """Embed each text with a `SentenceTransformer`, reading it to its end."""
    from transformers import PreTrainedTokenizerBase

    # The long texts stay in, since a batch's padding changes the last bits of the short ones.
    vectors: NDArray[np.float32] = model.encode(texts, show_progress_bar=False)
    tokenizer = getattr(model, "tokenizer", None)
    if not isinstance(tokenizer, PreTrainedTokenizerBase):  # word vectors have no limit
        return vectors
    prompt = model.prompts.get(model.default_prompt_name) or ""

    def count_tokens(text: str) -> int:
        return len(tokenizer(prompt + text, verbose=False)["input_ids"])

    split = (_split(text, count_tokens, model.max_seq_length) for text in texts)
    long = {row: chunks for row, chunks in enumerate(split) if len(chunks) > 1}
    chunks = [chunk for each in long.values() for chunk, _ in each]
    embedded, overhead = iter(model.encode(chunks, show_progress_bar=False)), count_tokens("")
    for row, each in long.items():
        weights = [max(tokens - overhead, 1) for _, tokens in each]
        vectors[row] = _weighted_mean(np.stack([next(embedded) for _ in each]), weights)
    return vectors


def _split(text: str, count_tokens: Callable[[str], int], limit: int) -> list[tuple[str, int]]:
    """Halve a text until each chunk fits, and return the chunks with their token counts."""
    if (tokens := count_tokens(text)) <= limit or len(text) < 3:
        return [(text, tokens)]
    third = len(text) // 3
    found = ([match.end() for match in each.finditer(text, third, 2 * third)] for each in BREAKS)
    cuts = next(filter(None, found), [len(text) // 2])
    cut = min(cuts, key=lambda index: abs(2 * index - len(text)))
    halves = text[:cut].rstrip(), text[cut:].lstrip()
    return [chunk for half in halves for chunk in _split(half, count_tokens, limit)]


def _weighted_mean(vectors: NDArray[np.float32], weights: list[int]) -> NDArray[np.float32]:
    """Take the weighted mean, rescaled to the mean norm, which averaging would shrink."""
    mean = np.average(vectors, axis=0, weights=weights)
    norm = np.average(np.linalg.norm(vectors, axis=1), weights=weights)
    return mean * norm / (np.linalg.norm(mean) or 1)
