"""The names of a model's classes, which exporters leave in its metadata in several spellings."""

import ast
import json
from contextlib import suppress

from trtbuild.graph import Model
from trtbuild.shapes import notes

KEY = "trtbuild.labels"
_KEYS = (KEY, "names", "labels", "id2label", "class_names", "classes", "categories")
_MOST_CLASSES = 1 << 17


def class_names(model: Model) -> list[str]:
    texts = (text for key in _KEYS if (text := notes.text_of(model, key)))
    return next(filter(None, map(_parsed, texts)), [])


def _parsed(text: str) -> list[str]:
    for read in (json.loads, ast.literal_eval):
        with suppress(ValueError, SyntaxError, TypeError, RecursionError):
            value = read(text)
            if isinstance(value, dict):
                names = {int(number): str(name) for number, name in value.items()}
                count = max(names, default=-1) + 1
                return [
                    names.get(number, str(number)) for number in range(count if count < _MOST_CLASSES else 0)
                ]
            return [str(name) for name in value] if isinstance(value, list | tuple) else []
    return [name.strip() for name in text.strip().split("\n" if "\n" in text else ",")]
