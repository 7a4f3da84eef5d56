"""Where a build came from, for `inspect DIR` and the foot of the page."""

from trtbuild import text
from trtbuild.outcome import Json
from trtbuild.records import Shown

Entry = tuple[str, list[str]]


def origin(report: Shown) -> list[Entry]:
    source, backend = report.get("source") or {}, report.get("backend") or {}
    versions = report.get("versions") or {}
    entries = [
        ("Built", [f"{report['created']} by trtbuild {report['trtbuild']}"] if "created" in report else []),
        ("Source", _source(source) if source else []),
        ("Builder", [f"{backend['name']} {_dotted(backend.get('version'))}".strip()] if backend else []),
        (
            "Versions",
            [", ".join(f"{name} {version}" for name, version in versions.items())] if versions else [],
        ),
    ]
    for name, file in (report.get("files") or {}).items():
        if name.startswith("model."):
            entries.append((name, [f"{text.size(file['bytes'])}, SHA-256 {file['sha256']}"]))
    return [entry for entry in entries if entry[1]]


def settings(config: Json) -> list[str]:
    """The resolved config, a line for each section, without the keys that hold nothing."""
    return [f"{key}: {_flow(value)}" for key, value in config.items() if _held(value)]


def _source(source: Json) -> list[str]:
    digest = [f"SHA-256 {source['sha256']}"] if source.get("sha256") else []
    return [f"{source.get('path') or 'a model in memory'} ({source.get('kind')})", *digest]


def _dotted(version: object) -> str:
    return ".".join(map(str, version)) if isinstance(version, list) else str(version or "")


def _held(value: object) -> bool:
    return value not in (None, [], {})


def _flow(value: object) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {_flow(item)}" for key, item in value.items() if _held(item)) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_flow, value)) + "]"
    return str(value).lower() if isinstance(value, bool) else str(value)
