"""The word error rate of facebook/wav2vec2-base-960h. Needs jiwer."""

from itertools import groupby

import jiwer
import numpy as np

LETTERS = ["", "", "", "", *" ETAONIHSRDLUMWCFGYPBVK'XJQZ"]


def wer(outputs: dict[str, np.ndarray], inputs: dict[str, np.ndarray], label: str) -> tuple[int, int]:
    """Wrong words and all words, which are each summed over the set."""
    heard = "".join(LETTERS[token] for token, _ in groupby(outputs["logits"][0].argmax(axis=-1)))
    words = jiwer.process_words(label.upper(), heard)
    return words.substitutions + words.deletions + words.insertions, len(label.split())
