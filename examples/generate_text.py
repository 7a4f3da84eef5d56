"""Continue a text with a decoder's engine, whose cache stays on the GPU.

usage: generate_text.py BUILD_FOLDER PROMPT [TOKENS]

Build one first: make engine CONFIG=smollm2.yaml
"""

import sys
from collections.abc import Iterator, Sequence

import numpy as np

import trtbuild


def continuation(folder: str, prompt: Sequence[int], count: int) -> Iterator[int]:
    """The likeliest token at each step."""
    with trtbuild.load(folder, keep_cache=True) as engine:
        new = list(prompt)
        for length in range(len(prompt), len(prompt) + count):
            feed = {"input_ids": np.array([new]), "attention_mask": np.ones((1, length), np.int64)}
            new = [int(engine(feed)["logits"][0, -1].argmax())]
            yield new[0]


def main(folder: str, prompt: str, count: str = "64") -> None:
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(folder)  # its files lie beside the engine
    tokens = tokenizer.encode(prompt)
    for token in continuation(folder, tuple(tokens), int(count)):
        if token == tokenizer.eos_token_id:
            break
        tokens.append(token)
    print(tokenizer.decode(tokens))


if __name__ == "__main__":
    if len(sys.argv) not in (3, 4):
        sys.exit(__doc__)
    try:
        main(*sys.argv[1:])
    except trtbuild.Error as error:
        sys.exit(f"error: {error}")
