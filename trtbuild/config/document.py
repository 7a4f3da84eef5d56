"""YAML or JSON text as plain values, with the line of each.

The values are put together here from ruamel.yaml's events, not by its loader, so that the limits hold
while reading and a key stays the text that was typed (`007`, `on`).
"""

import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from ruamel.yaml import YAML, events
from ruamel.yaml.error import YAMLError

from trtbuild.config.text import located, tidied
from trtbuild.errors import ConfigError

DEEPEST_NESTING = 32
MOST_VALUES = 100_000

_WORDS = {"": None, "~": None, "null": None, "true": True, "false": False}
_INTEGER = re.compile(r"[-+]?(0|[1-9][0-9]{0,30}|[1-9][0-9]{0,2}(_[0-9]{3}){1,9})")
_FLOAT = re.compile(r"[-+]?(([0-9]+\.[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?|[0-9]+[eE][-+]?[0-9]+)")
_REST_OF_TUPLE = re.compile(r"[-+]?[0-9.]+(e[-+]?[0-9]+)?\)?|\)")
_KNOWN_TAGS = re.compile(r"tag:yaml.org,2002:(str|int|float|bool|null|map|seq|python/tuple)")


class TypedFloat(float):
    """Remembers its spelling: as a release, 10.10 is not 10.1."""

    def __init__(self, text: str) -> None:
        self.text = text


@dataclass
class Node:
    """A value and where it was typed. `size` and `depth` count what its aliases expand to."""

    value: Any
    line: int
    children: dict[str | int, "Node"] = field(default_factory=dict)
    size: int = 1
    depth: int = 0
    text: str | None = None  # of a scalar typed without quotes
    lends: bool = False  # holds an anchor

    def at(self, line: int) -> "Node":
        return Node(self.value, line, self.children, self.size, self.depth, self.text, self.lends)


def parse(text: str, origin: str) -> Node:
    """`origin` names the text in messages."""
    text = tidied(text)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return _Reader(YAML(typ="safe", pure=True).parse(text), origin).document()
    except YAMLError as error:
        raise _syntax_error(error, text, origin) from error
    except (ValueError, OverflowError, AssertionError) as error:  # a wild \U escape or %YAML version
        raise located(ConfigError(f"This is not valid YAML: {error}."), origin) from error


def plain_value(text: str) -> Any:
    """What a scalar typed without quotes means."""
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    if _INTEGER.fullmatch(text):
        return int(text)
    return TypedFloat(text) if _FLOAT.fullmatch(text) else text


class _Reader:
    def __init__(self, stream: Iterator[Any], origin: str) -> None:
        self.stream = stream
        self.origin = origin
        self.anchors: dict[str, Node] = {}

    def error(self, line: int, message: str, remedy: str = "") -> ConfigError:
        return located(ConfigError(message, remedy), f"{self.origin}:{line}")

    def document(self) -> Node:
        root = Node(None, 1)
        for event in self.stream:
            if isinstance(event, events.DocumentStartEvent):
                node = self.node(next(self.stream), 0)
                if root.value is None:
                    root = node
                elif node.value is not None:
                    raise self.error(
                        event.start_mark.line + 1,
                        "A second document starts here.",
                        "Keep one config in a file; `trtbuild build` takes several files.",
                    )
        return root

    def node(self, event: Any, depth: int) -> Node:
        line = event.start_mark.line + 1
        self.check_limits(line, 0, depth)
        if isinstance(event, events.AliasEvent):
            if event.anchor not in self.anchors:
                raise self.error(
                    line,
                    f"The alias *{event.anchor} has no finished anchor before it.",
                    f"Define &{event.anchor} above and outside it, or quote text that starts with *.",
                )
            node = self.anchors[event.anchor].at(line)
            node.lends = False
            return node
        if event.tag and not _KNOWN_TAGS.fullmatch(event.tag):
            raise self.error(line, f"The tag '{event.tag}' is not supported.", "Write the plain value.")
        if isinstance(event, events.ScalarEvent):
            node = self.scalar(event, line)
        elif isinstance(event, events.SequenceStartEvent):
            node = self.sequence(line, depth)
        else:
            node = self.mapping(line, depth, bool(event.flow_style))
        if event.anchor:
            node.lends = True
            self.anchors[event.anchor] = node
        return node

    def check_limits(self, line: int, size: int, depth: int) -> None:
        if depth > DEEPEST_NESTING:
            raise self.error(line, f"The config nests more than {DEEPEST_NESTING} levels deep, the limit.")
        if size > MOST_VALUES:
            raise self.error(
                line,
                f"With its aliases expanded, the config holds more than {MOST_VALUES:,} values, the limit.",
            )

    def scalar(self, event: Any, line: int) -> Node:
        # JSON escapes a character beyond U+FFFF as two halves.
        text = event.value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
        if event.style or (event.tag or "").endswith(":str"):
            return Node(text.rstrip("\n"), line)
        return Node(plain_value(text), line, text=text)

    def members(self, depth: int) -> Iterator[Node]:
        while not isinstance(event := next(self.stream), events.CollectionEndEvent):
            yield self.node(event, depth + 1)

    def count(self, parent: Node, child: Node, depth: int) -> None:
        parent.size += child.size
        parent.depth = max(parent.depth, child.depth + 1)
        parent.lends |= child.lends
        self.check_limits(child.line, parent.size, depth + parent.depth)

    def sequence(self, line: int, depth: int) -> Node:
        node = Node([], line)
        for index, child in enumerate(self.members(depth)):
            self.count(node, child, depth)
            node.children[index] = child
            node.value.append(child.value)
        return node

    def mapping(self, line: int, depth: int, in_braces: bool) -> Node:
        node = Node({}, line)
        inherited: dict[str | int, Node] = {}
        last: Node | None = None
        members = self.members(depth)
        for key in members:
            child = next(members).at(key.line)
            self.count(node, child, depth)
            if key.text == "<<":
                inherited = self.merged(child) | inherited
            elif in_braces and last and last.text and not child.text and _continues(key, child):
                last.value = last.text = f"{last.text},{key.text}"
            else:
                last = node.children[self.name(key, node)] = child
        node.children = inherited | node.children
        node.value = {name: child.value for name, child in node.children.items()}
        return node

    def name(self, key: Node, mapping: Node) -> str:
        name = key.value if key.text is None else key.text
        if not isinstance(name, str):
            raise self.error(key.line, "A key must be a name.", "Put quotes round a name with [ or { in it.")
        if first := mapping.children.get(name):
            raise self.error(
                key.line,
                f"Duplicate key '{name}': it is already set on line {first.line}.",
                "Keep one of them. Each profile starts with its own dash.",
            )
        return name

    def merged(self, node: Node) -> dict[str | int, Node]:
        merged: dict[str | int, Node] = {}
        for source in node.children.values() if isinstance(node.value, list) else [node]:
            if not isinstance(source.value, dict):
                raise self.error(node.line, "`<<` merges mappings only.", "Point it at a mapping's anchor.")
            merged = source.children | merged
        return merged


def _continues(key: Node, value: Node) -> bool:
    """YAML splits `{min: (1, 3, 224)}` at its commas, into `min: (1` and the empty keys `3` and `224)`."""
    return value.value is None and value.text == "" and bool(_REST_OF_TUPLE.fullmatch(key.text or ""))


def _syntax_error(error: YAMLError, text: str, origin: str) -> ConfigError:
    mark = getattr(error, "problem_mark", None)
    if mark is None:
        line = text.count("\n", 0, getattr(error, "position", 0)) + 1
        problem = ConfigError("This is not text: it holds a control character.", "Is this file the config?")
        return located(problem, f"{origin}:{line}")
    lines = text.split("\n")
    line = min(mark.line + 1, len(lines))
    cause, context = str(getattr(error, "problem", "")), str(getattr(error, "context", ""))
    opened = getattr(error, "context_mark", mark) or mark
    if "\t" in lines[line - 1]:
        message, remedy = "This line is indented with a tab, which YAML forbids.", "Indent with spaces."
    elif "escape" in cause:
        message = "A backslash inside double quotes starts an escape."
        remedy = "Use single quotes, or forward slashes."
    elif "quoted scalar" in context:
        line, message, remedy = opened.line + 1, "The quote that opens here is never closed.", "Close it."
    elif "flow" in context and "expected ','" in cause:
        message = f"The bracket that opens here is not closed, or a comma is missing by line {line}."
        line, remedy = opened.line + 1, "Check the brackets and commas."
    elif "simple key" in context:
        line, message, remedy = opened.line + 1, "This line has no `key: value`.", "Put ': ' after the key."
    else:
        message = f"This is not valid YAML: {cause}."
        remedy = "Check the indentation here and on the line above, and that a space follows each colon."
    return located(ConfigError(message, remedy), f"{origin}:{line}")
