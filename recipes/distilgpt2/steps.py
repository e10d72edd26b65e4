"""Sample loaders for distilgpt2: each text is a prompt, and then 31 tokens one at a time. Needs tokenizers."""

from collections.abc import Iterator

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

STEPS = 32
CALIBRATION = [
    "The harbour was quiet before dawn. Two boats waited by the wall, and a man in a yellow coat counted the crates "
    "that had come in overnight. He wrote the number on his hand, because the rain had ruined his notebook again.",
]
VALIDATION = [
    "To make the soup, fry an onion until it is soft, and add the lentils with a litre of water. Let it simmer for "
    "half an hour, stir in the juice of one lemon, and serve it with bread that is a day old.",
    "The council voted on Tuesday to close the bridge for repairs. Buses will take the northern road until March, "
    "which adds about ten minutes to the journey, and shop owners on the east bank have asked for a ferry.",
]


def _steps(texts: list[str]) -> Iterator[dict[str, np.ndarray]]:
    """The cache is left out: it starts empty, and each side then carries its own."""
    tokenizer = Tokenizer.from_file(hf_hub_download("distilbert/distilgpt2", "tokenizer.json"))
    for text in texts:
        tokens = np.array([tokenizer.encode(text).ids])
        prompt = tokens.shape[1] - (STEPS - 1)
        for part in np.split(tokens, range(prompt, tokens.shape[1]), axis=1):
            yield {"input_ids": part}


def calibration() -> Iterator[dict[str, np.ndarray]]:
    return _steps(CALIBRATION)


def validation() -> Iterator[dict[str, np.ndarray]]:
    return _steps(VALIDATION)
