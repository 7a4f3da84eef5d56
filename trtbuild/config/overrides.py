"""`--set KEY=VALUE`."""

import re
from collections.abc import Mapping
from typing import Any, get_origin

from trtbuild.config.document import parse
from trtbuild.config.keys import is_section, member_type, names_in
from trtbuild.config.problems import unknown_key
from trtbuild.config.schema import SHORTHANDS, Config
from trtbuild.config.section import Section
from trtbuild.config.spelling import fold, meant
from trtbuild.config.values import ShellText
from trtbuild.errors import ConfigError, Key
from trtbuild.profiles import CORNERS, match_name


def override(data: Mapping[str, Any], setting: str) -> tuple[dict[str, Any], Key]:
    """A copy of `data` with one setting changed, and that setting's key."""
    name, equals, text = setting.partition("=")
    if not equals or not name.strip():
        raise ConfigError("Expected KEY=VALUE.", "Write it like --set precision=fp16.")
    parts = re.sub(r"\[(\d+)\]", r".\1", name.strip()).split(".")
    # There is no anchor here for an alias to mean, so a leading * is a pattern's.
    value = _from_shell(text if text.startswith("*") else parse(text, "--set").value)
    section = meant(parts[0], SHORTHANDS)
    if section and len(parts) == 1 and value is not None and not isinstance(value, dict):
        parts.append(SHORTHANDS[section])
    return _replace(data, Config, parts, value, ())


def _from_shell(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _from_shell(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_from_shell(item) for item in value]
    return ShellText(value) if isinstance(value, str) else value


def _replace(old: Any, kind: Any, parts: list[str], value: Any, key: Key) -> tuple[Any, Key]:
    if not parts:
        return value, key
    if get_origin(kind) is list:
        items = list(old) if isinstance(old, list | tuple) else [] if old is None else [old]
        index, rest = _index(parts, len(items))
        items += [None] * (index == len(items))
        items[index], key = _replace(items[index], member_type(kind, index), rest, value, (*key, index))
        return items, key
    if is_section(kind):
        old = kind.spelt_out(dict(old) if isinstance(old, Section) else old)
    keys = dict(old) if isinstance(old, Mapping) else {}
    name, rest = _name(parts, kind, keys, key)
    keys[name], key = _replace(keys.get(name), member_type(kind, name), rest, value, (*key, name))
    return keys, key


def _index(parts: list[str], length: int) -> tuple[int, list[str]]:
    if not re.fullmatch(r"[0-9]{1,6}", parts[0]):
        if length > 1:
            raise ConfigError(f"This list has {length} entries.", "Say which, as in profiles[0].NAME.max=...")
        return 0, parts
    if int(parts[0]) > length:
        raise ConfigError(f"There is no entry {parts[0]}: the list has {length}, counted from 0.")
    return int(parts[0]), parts[1:]


def _name(parts: list[str], kind: Any, keys: dict[str, Any], parent: Key) -> tuple[str, list[str]]:
    if is_section(kind):
        if name := meant(parts[0], names_in(kind)):
            return name, parts[1:]
        raise unknown_key((*parent, parts[0]))
    if get_origin(kind) is not dict:
        raise ConfigError(f"'{parent[-1]}' is one value, with no '{parts[0]}' inside it.")
    # A tensor's name may hold dots, so it runs up to the keys that can follow it.
    end = len(parts)
    if is_section(member_type(kind, "")):
        for followers in (CORNERS, ("values",)):
            end -= end > 1 and fold(parts[end - 1]) in followers
    name = ".".join(parts[:end])
    return match_name(name, keys) or name, parts[end:]
