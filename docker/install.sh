#!/bin/sh
# The images' install steps, run from the root of a checkout. They are two so that a change to
# trtbuild's code leaves the layer of its dependencies cached.
#
#   docker/install.sh dependencies VENV [EXTRA,...]   reads only pyproject.toml and constraints.txt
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
import tomllib

with open("pyproject.toml", "rb") as file:
    project = tomllib.load(file)["project"]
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
    list_requirements "${3:-}" >"$venv/requirements.txt"
    pip_install --requirement "$venv/requirements.txt"
    ;;
package)
    "$venv/bin/python" -m pip wheel --quiet --no-deps --wheel-dir "$venv/wheel" .
    pip_install --no-deps --force-reinstall "$venv"/wheel/trtbuild-*.whl
    "$venv/bin/python" -m pip check
    "$venv/bin/trtbuild" --version
    ;;
*)
    echo "$usage" >&2
    exit 2
    ;;
esac
