"""From a config file's bytes to its text, whichever editor saved it."""

import codecs
import re
from pathlib import Path

from trtbuild.errors import ConfigError

LARGEST_FILE = 256 << 10
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_NO_CONTENT = re.compile(r"```\w*\s*|//(\s.*)?")  # a Markdown fence, or a comment in JSON
# No-break and zero-width spaces come with text copied from a web page. Inside a name they stay.
_PASTED_SPACE = re.compile(r"(^|(?<=[-:,\[{]))[ \u00a0\u202f\u200b]+")


def located(error: ConfigError, location: str) -> ConfigError:
    error.location = location
    return error


def read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            content = file.read(LARGEST_FILE + 1)
    except FileNotFoundError as error:
        raise ConfigError(
            f"There is no config file at {path}.", "Check the path; `trtbuild init MODEL` prints a config."
        ) from error
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", error)
        raise ConfigError(f"The config {path} cannot be read: {cause}.") from error
    if len(content) > LARGEST_FILE:
        raise ConfigError(
            f"{path} is larger than {LARGEST_FILE >> 10} KiB, the limit for a config.",
            "A config is a short YAML file that names the model; samples belong under `data.path`.",
        )
    return decode(content)


def decode(content: bytes) -> str:
    try:
        text = content.decode(_encoding(content))
    except UnicodeDecodeError:
        text = content.decode("cp1252", errors="replace")
    return re.sub(r"\r+\n|\r", "\n", text.lstrip("\ufeff").rstrip("\x1a"))


def _encoding(content: bytes) -> str:
    for mark, encoding in _MARKS:
        if content.startswith(mark):
            return encoding
    if content[:1] == b"\0":
        return "utf-16-be"
    return "utf-16-le" if content[1:2] == b"\0" else "utf-8"


def tidied(text: str) -> str:
    """`text` without what YAML refuses although it can mean only one thing. Lines keep their numbers."""
    return "\n".join(map(_tidied_line, text.split("\n")))


def _tidied_line(line: str) -> str:
    line = _PASTED_SPACE.sub(lambda space: " " * len(space[0].replace("\u200b", "")), line).rstrip()
    content = line.lstrip(" \t")
    if content.startswith("#") or _NO_CONTENT.fullmatch(content):
        return ""
    # Only a tab that indents is ambiguous.
    return line.removesuffix(content) + content.replace("\t", " ")
