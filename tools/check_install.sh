#!/usr/bin/env bash
# Installs the last commit as a wheel and from a git URL, with no extras, and runs each elsewhere.
set -euo pipefail
checkout=$(git rev-parse --show-toplevel)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

"${PYTHON:-python3}" -m venv venv
pip() { venv/bin/pip --quiet --disable-pip-version-check "$@"; }
try() {
    printf '1\n1\n0\n' | venv/bin/bbstream run -e 'prior uniform; report mean' | grep '"mean":0.6}'
    venv/bin/bbstream --help > /dev/null
}

git clone --quiet "$checkout" source
pip wheel --no-deps --wheel-dir wheels ./source
rm -rf source
pip install --no-compile -c "$checkout/constraints.txt" wheels/bbstream-*.whl
try

pip uninstall --yes bbstream
pip install --no-deps "git+file://$checkout"
try
