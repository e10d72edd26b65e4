"""Sample loaders for all-MiniLM-L6-v2: padded batches of several sizes and lengths. Needs tokenizers."""

from collections.abc import Iterator

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
MAX_TOKENS = 128

# The calibration batches span the validation batches in size and length, so a range taken from them covers both.
CALIBRATION = [
    ["Hello"],
    ["How do I reset my password?", "The ferry leaves at dawn if the fog has lifted."],
    [
        "Order #48213 was refunded on 3 March: $129.50, less shipping.",
        "Bees find their way home by the angle of the sun.",
        "WHY IS THE PRINTER OFFLINE AGAIN?!",
        "Le café était fermé, alors nous sommes rentrés à pied.",
    ],
    [
        "cheap flights to lisbon",
        "Simmer the lentils until soft, then stir in lemon juice.",
        "The tenant must give two months' notice in writing.",
        "TypeError: 'NoneType' object is not subscriptable",
        "She scored twice in the last ten minutes.",
        "No, thanks.",
        "Interest rates stayed level for a third quarter, although prices kept rising.",
        "Take one tablet a day with food.",
    ],
    [
        "The old bridge was closed in spring, after inspectors found cracks in two of its piers. Since then, traffic "
        "has been sent through the town centre, where shopkeepers first welcomed it and now complain of the noise. "
        "The council has asked three firms for estimates, but even the lowest is twice what was set aside, and "
        "nobody expects work to begin before the river falls next summer.",
        "When will the bridge open again?",
    ],
]
VALIDATION = [
    ["Where is the nearest pharmacy?"],
    [
        "A glacier moves a few metres a year, grinding the rock beneath it to flour.",
        "best budget headphones",
        "Invoice 2207-B is 14 days overdue; please pay €860 by Friday.",
    ],
    [
        "I loved the first half, but the ending made no sense.",
        "Connection refused on port 5432",
        "Der Zug hat heute zwanzig Minuten Verspätung.",
        "Good morning!",
        "Prune roses in late winter, just above an outward-facing bud.",
        "The committee postponed its vote.",
    ],
    [
        "After the update, the app takes nearly a minute to start and forgets which folder I had open. I have tried "
        "clearing its cache and installing it again, with no change. My colleague has the same laptop and no trouble.",
        "The app starts slowly.",
    ],
]


def encode(batches: list[list[str]]) -> Iterator[dict[str, np.ndarray]]:
    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
    if hasattr(tokenizer, "compile"):  # tokenizers 1.0 and later
        tokenizer = tokenizer.compile()
    for batch in batches:
        # The file pads to a fixed length. Each batch is padded to its longest sentence instead, with token 0.
        encodings = [tokenizer.encode(sentence) for sentence in batch]
        rows = [list(each.ids)[: sum(each.attention_mask)][:MAX_TOKENS] for each in encodings]
        ids = np.array([row + [0] * (max(map(len, rows)) - len(row)) for row in rows], np.int64)
        yield {"input_ids": ids, "attention_mask": (ids != 0).astype(np.int64), "token_type_ids": np.zeros_like(ids)}


def calibration() -> Iterator[dict[str, np.ndarray]]:
    return encode(CALIBRATION)


def validation() -> Iterator[dict[str, np.ndarray]]:
    return encode(VALIDATION)
