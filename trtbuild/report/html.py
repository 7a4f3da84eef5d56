"""`report.html`: one page that needs no other file, and no script but for its layer table."""

import base64
import functools
import hashlib
import json
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup

from trtbuild import text
from trtbuild.outcome import STAGES, Json
from trtbuild.records import Shown
from trtbuild.report import facts, layer_table, plan, plots, provenance
from trtbuild.report.verdict import judge, stage

_TEMPLATES = Path(__file__).with_name("templates")


@functools.cache
def _page() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_TEMPLATES),
        autoescape=True,
        finalize=_shown,
        trim_blocks=True,
        lstrip_blocks=True,
        optimized=False,
    )
    return environment.get_template("page.html")


def render(report: Shown, layers: Json | None = None, pictures: Path | None = None) -> str:
    """`layers` is the document of `layers.describe`, and `pictures` the file that `verify` drew."""
    script = (_TEMPLATES / "layers.js").read_text(encoding="utf-8")
    return _page().render(
        report=report,
        verdict=judge(report),
        stages={name: stage(report, name) for name in STAGES},
        layers=layers,
        changed=json.loads(pictures.read_bytes()) if pictures else [],
        layer_data=layers and _embedded(layer_table.compact(layers)),
        style=Markup((_TEMPLATES / "page.css").read_text(encoding="utf-8")),
        script=Markup(script),
        script_hash=Markup(base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()),
        facts=facts,
        plan=plan,
        plots=plots,
        provenance=provenance,
        text=text,
    )


def _shown(value: Any) -> Any:
    return text.visible(value) if isinstance(value, str) and not isinstance(value, Markup) else value


def _embedded(data: Json) -> Markup:
    return Markup(json.dumps(data, separators=(",", ":")).replace("<", "\\u003c"))
