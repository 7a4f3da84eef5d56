#!/bin/sh
# The images' install steps, run from the root of a checkout. They are two so that a change to
# trtbuild's code leaves the layer of its dependencies cached. TRTBUILD_CUDA chooses the CUDA release.
#
#   docker/install.sh dependencies VENV [EXTRA,...]   reads pyproject.toml, its hook and constraints.txt
#   docker/install.sh package VENV
set -eu

usage="usage: $0 dependencies VENV [EXTRA,...] | package VENV"
step=${1:?$usage}
venv=${2:?$usage}

pip_install() {
    "$venv/bin/python" -m pip install --quiet --constraint constraints.txt "$@"
}

list_requirements() {
    "$venv/bin/python" - "$1" <<'PYTHON'
import sys

from hatchling.metadata.core import ProjectMetadata
from hatchling.plugin.manager import PluginManager

project = {}
ProjectMetadata(".", PluginManager()).hatch.metadata.hooks["custom"].update(project)
extras = project["optional-dependencies"]
print(*project["dependencies"], sep="\n")
for extra in sys.argv[1].replace(",", " ").split():
    if extra not in extras:
        sys.exit(f"error: there is no extra '{extra}'; choose from: {', '.join(extras)}")
    print(*extras[extra], sep="\n")
PYTHON
}

case $step in
dependencies)
    "${PYTHON:-python3}" -m venv "$venv"
    # These bindings stay, unless an extra needs others.
    pip_install hatchling "cuda-bindings==${TRTBUILD_CUDA:-13}.*"
    list_requirements "${3:-}" >"$venv/requirements.txt"
    pip_install --requirement "$venv/requirements.txt"
    ;;
package)
    pip_install --no-deps --no-build-isolation --force-reinstall .
    "$venv/bin/python" -m pip check
    "$venv/bin/trtbuild" --version
    ;;
*)
    echo "$usage" >&2
    exit 2
    ;;
esac
