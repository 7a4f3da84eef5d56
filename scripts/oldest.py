"""Print a constraints file that holds each of the package's requirements in its lowest series."""

import re
from pathlib import Path

import tomllib

project = tomllib.loads((Path(__file__).resolve().parents[1] / "pyproject.toml").read_text())
declared = project["tool"]["hatch"]["metadata"]["hooks"]["custom"]
extras = declared["optional-dependencies"]
for requirement in (*declared["dependencies"], *extras["tf"], *extras["torch"]):
    name, lowest, marker = re.match(r"([\w.-]+)>=([\d.]+)[^;]*(.*)", requirement).groups()
    print(f"{name}=={lowest}{'' if '.' in lowest else '.0'}.*{marker}")
