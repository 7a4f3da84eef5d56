"""Texts from files of lines, JSON lines and tables. Each is one string, or a pair."""

import csv
import io
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from trtbuild.config.text import decode
from trtbuild.errors import ConfigError
from trtbuild.samples.data.files import KEY

LARGEST_FILE = 32 << 20
_NEAR_THE_TOP = 8
Text = tuple[str, ...]
_FIELDS = (
    ("question", "context"), ("sentence1", "sentence2"), ("premise", "hypothesis"), ("text", "text_pair"),
    ("text",), ("sentence",), ("prompt",), ("question",), ("content",), ("input",),
)  # fmt: skip


def read_texts(file: Path) -> Iterator[tuple[int, Text]]:
    """With the number of each one's line. Empty ones are left out."""
    if file.stat().st_size > LARGEST_FILE:
        message = f"{file} is larger than {LARGEST_FILE >> 20} MiB."
        raise ConfigError(message, "A few hundred typical texts are enough.", key=KEY)
    content, kind = decode(file.read_bytes()), file.suffix.lower()
    if "\0" in content:
        raise ConfigError(f"{file} is not text.", "Save it as UTF-8.", key=KEY)
    if kind in (".csv", ".tsv"):
        found = _rows(file, content)
    else:
        lines = ((number, line) for number, line in enumerate(content.split("\n"), 1) if line.strip())
        found = (
            (number, (line,) if kind == ".txt" else _record(file, number, line)) for number, line in lines
        )
    return ((number, tuple(map(str.strip, text))) for number, text in found if text[0].strip())


def _record(file: Path, number: int, line: str) -> Text:
    try:
        value = json.loads(line)
    except (ValueError, RecursionError):
        raise ConfigError(
            f"Line {number} of {file} is not JSON.", "Write one value on each line.", key=KEY
        ) from None
    fields = value if isinstance(value, Mapping) else {"text": value}
    texts = {name.lower(): text for name, text in fields.items() if isinstance(text, str)}
    if not texts:
        raise ConfigError(
            f"Line {number} of {file} holds no text.", 'Write it like {"text": "..."}.', key=KEY
        )
    return tuple(texts[name] for name in _known(list(texts))) or (max(texts.values(), key=len),)


def _known(names: Sequence[str]) -> tuple[str, ...]:
    return next((fields for fields in _FIELDS if set(fields) <= set(names)), ())


def _names(cells: Sequence[str]) -> list[str]:
    return [cell.strip().strip('"').lower() for cell in cells]


def _heading_at(rows: Sequence[Sequence[str]]) -> int:
    """What stands above it, a title or a spreadsheet's `sep=`, fills fewer cells."""
    filled = [sum(map(bool, _names(row))) for row in rows]
    headings = (at for at, row in enumerate(rows) if _known(_names(row)))
    return next((at for at in headings if max(filled[:at], default=0) < filled[at]), 0)


def _rows(file: Path, content: str) -> Iterator[tuple[int, Text]]:
    """Without a heading that names it, the column with the most text is meant."""
    lines = content.lstrip().split("\n", _NEAR_THE_TOP)[:_NEAR_THE_TOP]
    first = lines[_heading_at([re.split("[,;\t]", line) for line in lines])]
    delimiter = "\t" if file.suffix.lower() == ".tsv" else max(",;\t", key=first.count)
    reader = csv.reader(io.StringIO(content), delimiter=delimiter)
    try:
        rows = [(reader.line_num, row) for row in reader if any(map(str.strip, row))]
    except csv.Error as error:
        raise ConfigError(f"Line {reader.line_num} of {file} cannot be read: {error}.", key=KEY) from None
    top = _heading_at([row for _, row in rows[:_NEAR_THE_TOP]])
    heading = _names(rows[top][1]) if rows else []
    if columns := [heading.index(name) for name in _known(heading)]:
        del rows[: top + 1]
    elif heading:
        columns = [
            max(range(len(heading)), key=lambda at: sum(len("".join(row[at : at + 1])) for _, row in rows))
        ]
    for number, row in rows:
        if len(row) <= max(columns) or any(map(str.strip, row[len(heading) :])):
            message = f"Line {number} of {file} has {len(row)} fields, and the table has {len(heading)}."
            raise ConfigError(message, "Put a text that holds the separator in quotes.", key=KEY)
        yield number, tuple(row[at] for at in columns)
