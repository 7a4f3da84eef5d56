"""Write the JSON Schemas in docs/, and the tables of keys in docs/config.md, from their declarations."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from trtbuild import records
from trtbuild.config import Config
from trtbuild.config.keys import is_section, member_type, names_in
from trtbuild.config.schema import SHORTHANDS

DOCS = Path(__file__).resolve().parents[1] / "docs"
_GENERATED = re.compile(r"(?<=<!-- `make docs` writes what follows\. -->\n).*", re.DOTALL)
_WORDS = {"boolean": "true or false", "integer": "whole number", "string": "text"}
_NULL = {"type": "null"}

Json = dict[str, Any]


def declared_schema() -> Json:
    """pydantic's schema, with each default spelt as it is in a file."""
    schema = Config.model_json_schema()
    for _, section in sections_in(Config):
        declared = schema["$defs"][section.__name__]
        defaults = section.model_construct().model_dump(mode="json")
        declared["properties"] = {
            key: declared["properties"][key] | ({"default": defaults[key]} if key in defaults else {})
            for key in names_in(section)
        }
    return schema


def sections_in(parent: type, path: str = "") -> Iterator[tuple[str, Any]]:
    for name in names_in(parent):
        if is_section(section := member_type(parent, name)):
            yield path + name, section
            yield from sections_in(section, f"{path}{name}.")


def editor_schema() -> Json:
    """The declared schema, widened by the shorthands."""
    schema = declared_schema()
    sections = schema.pop("$defs")
    for section in (schema, *sections.values()):
        section.pop("title", None)
        section.pop("description", None)
        section["properties"] = {key: _widened(field) for key, field in section["properties"].items()}
    for name, main in SHORTHANDS.items():
        field = schema["properties"][name]
        long_form = {"$ref": field.pop("$ref")}
        short_form = sections[member_type(Config, name).__name__]["properties"][main]
        field["anyOf"] = [long_form, {key: value for key, value in short_form.items() if key != "default"}]
    for name in ("InputProfile", "Span"):
        one_shape = sections["Span"]["properties"]["opt"]["anyOf"]
        sections[name] = {"anyOf": [sections[name], *one_shape]}
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "trtbuild config",
        **schema,
        "patternProperties": {r"^(x-|\.|\$schema$)": {"description": "Ignored; a home for YAML anchors."}},
        "$defs": sections,
    }


def _widened(field: Json) -> Json:
    """A list of one may be written without its brackets or its dash."""
    notes = {key: field[key] for key in ("description", "default") if key in field}
    forms = field.get("anyOf") or [{key: field[key] for key in field if key not in (*notes, "title")}]
    forms = forms + [form["items"] for form in forms if "items" in form and "x-kind" not in field]
    forms = [_standard(form) for form in forms]
    return notes | (forms[0] if len(forms) == 1 else {"anyOf": forms})


def _standard(form: Any) -> Any:
    """Without the keywords that only the tables need, and with pydantic's bounds under their usual names."""
    if isinstance(form, list):
        return [_standard(member) for member in form]
    if not isinstance(form, dict):
        return form
    names = {"ge": "minimum", "le": "maximum", "gt": "exclusiveMinimum", "lt": "exclusiveMaximum"}
    return {names.get(key, key): _standard(value) for key, value in form.items() if key != "x-kind"}


def _kind(field: Json) -> str:
    if "x-kind" in field:
        return str(field["x-kind"])
    if "enum" in field:
        return ", ".join(f"`{choice}`" for choice in field["enum"])
    if "anyOf" in field:
        return " or ".join(_kind(form) for form in field["anyOf"] if form != _NULL)
    if "$ref" in field:
        return "[sizes](#profiles)"
    if "prefixItems" in field:
        return f"[{', '.join(map(_kind, field['prefixItems']))}]"
    if "items" in field:
        return f"list of {_kind(field['items'])}"
    if field.get("type") == "object":
        member = field["additionalProperties"]
        return f"{{name: {_kind(member) if isinstance(member, dict) else 'value'}}}"
    return _WORDS.get(field.get("type", ""), field.get("type", "value"))


def _table(fields: Json) -> Iterator[str]:
    yield "| Key | Value | Default | Meaning |"
    yield "|-|-|-|-|"
    for key, field in fields.items():
        default = field.get("default")
        shown = "" if default in (None, [], {}) else f"`{json.dumps(default)}`".replace('"', "")
        yield f"| `{key}` | {_kind(field)} | {shown} | {field['description']} |"


def key_tables() -> str:
    schema = declared_schema()
    fields = {"": schema["properties"]}
    fields |= {path: schema["$defs"][kind.__name__]["properties"] for path, kind in sections_in(Config)}
    lines = []
    for path, own in fields.items():
        if path:
            parent, _, name = path.rpartition(".")
            short = (
                f" `{path}: VALUE` is short for setting `{SHORTHANDS[path]}`." if path in SHORTHANDS else ""
            )
            lines += ["", f"### `{path}`", "", fields[parent][name]["description"] + short]
        lines += [
            "",
            *_table({key: f for key, f in own.items() if f"{path}.{key}".lstrip(".") not in fields}),
        ]
    return "\n".join(lines) + "\n"


def report_schema() -> Json:
    kinds = [records.Report, *records.BY_STAGE.values()]
    parts = TypeAdapter.json_schemas([(kind, "validation", TypeAdapter(kind)) for kind in kinds])[1]["$defs"]
    for part in parts.values():
        for each in (part, *part["properties"].values()):
            each.pop("title", None)
    report, is_done = parts.pop("Report"), {"properties": {"status": {"enum": ["ok", "cached"]}}}
    report["properties"]["stages"] |= {
        "required": list(records.BY_STAGE),
        "properties": {
            name: {"$ref": "#/$defs/Stage", "if": is_done, "then": {"$ref": f"#/$defs/{kind.__name__}"}}
            for name, kind in records.BY_STAGE.items()
        },
    }
    head = {"$schema": "https://json-schema.org/draft/2020-12/schema", "title": "trtbuild's report.json"}
    return head | report | {"$defs": parts}


def generated_files() -> dict[Path, str]:
    page = DOCS / "config.md"
    return {
        page: _GENERATED.sub(lambda _: key_tables(), page.read_text(encoding="utf-8"), count=1),
        DOCS / "config.schema.json": json.dumps(editor_schema(), indent=2) + "\n",
        DOCS / "report.schema.json": json.dumps(report_schema(), indent=2) + "\n",
    }


if __name__ == "__main__":
    for path, text in generated_files().items():
        path.write_text(text, encoding="utf-8")
