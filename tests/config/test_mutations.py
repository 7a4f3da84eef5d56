"""A damaged config either loads, and then survives a round trip, or gets a located error."""

import json
import random
import re

import pytest

from trtbuild import config
from trtbuild.config.keys import dotted, every_key
from trtbuild.errors import ConfigError

SEED_TEXT = """\
x-range: &range {min: [1, 3, 8], opt: 2x3x8, max: (4, 3, 8)}
model:
  path: ~/é.pb
  outputs: [a, "b:0"]
  opset: 13
constants: {training: false, k: [1.5, 2]}
profiles:
  - x: *range
    s: {values: {min: 1, opt: 2, max: 3}}
  - x:
      <<: *range
      max: 8,3,8
precision: {type: fp16, keep_ops: [Exp]}
data: {path: samples, ranges: {x: [0, 255]}, mean: 1}
verify: {atol: 1e-4}
engine: {workspace: 4GiB, target_gpus: [8.6]}
benchmark: {duration: 3s, shapes: [{x: 1x3x8}]}
"""
ODD_VALUES = [
    *["", "~", "null", "true", "-1", "0", "1e999", "1e300", "-0.0", ".inf", "nan", "9" * 5000, "0x10", "1.5"],
    *[
        "[]",
        "{}",
        "[[]]",
        "[null]",
        "{a: b}",
        "{? [a] : b}",
        "[1, [2]]",
        "*range",
        "&z",
        "<<",
        "()",
        "x",
        "²",
    ],
    *['"\\0"', '"\\ud800"', '"\\UFFFFFFFF"', "~nobody/x", "a" * 5000, "!!binary x", "!!int x", "1e300TiB"],
    *["%YAML 9.9\n---", "? ", "- ", "|", ">-", "'", "\t", "\n", "\x85", "\u2028", "\ufeff", "---\n", ": "],
]


def mutated(chance):
    tokens = re.findall(r"[\w.*~/-]+|.|\n", SEED_TEXT)
    for _ in range(chance.choice([1, 1, 2, 5])):
        at = chance.randrange(len(tokens))
        tokens[at : at + chance.choice([0, 1, 1, 1, 6])] = [
            chance.choice(chance.choice([ODD_VALUES, tokens]))
        ]
    content = bytearray("".join(tokens).encode(chance.choice(["utf-8", "utf-8", "utf-16"])))
    if chance.random() < 0.1:
        content[chance.randrange(len(content))] = chance.randrange(256)
    return bytes(content[: chance.randrange(len(content))] if chance.random() < 0.1 else content)


def odd_setting(chance):
    key = dotted(chance.choice([*every_key(), *[("profiles", 0, "x", "min"), ("profiles", 1, "s")] * 5]))
    return f"{key}{chance.choice(['', '', '', '.x', '[0]'])}={chance.choice(ODD_VALUES)}"


@pytest.mark.parametrize("seeds", [range(400), pytest.param(range(400, 10_000), marks=pytest.mark.slow)])
def test_mutations(write, seeds):
    loaded_count = 0
    for seed in seeds:
        chance = random.Random(seed)
        content, settings = (mutated(chance), []) if seed % 2 else (SEED_TEXT, [odd_setting(chance)])
        try:
            loaded = config.load(write(content), settings).config
        except ConfigError as error:
            assert error.location.startswith(("c.yaml", "--set")), seed
        else:
            loaded_count += 1
            dump = json.dumps(loaded.model_dump(mode="json"), allow_nan=False)
            assert config.load(json.loads(dump)).config == loaded, seed
    assert 0 < loaded_count < len(seeds)
