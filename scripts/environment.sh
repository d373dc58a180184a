# Sourced by the other scripts: enters the checkout and its .venv, making that on first use.
# shellcheck shell=bash
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

[ -x .venv/bin/pip ] || "${PYTHON:-python3}" -m venv .venv
export PATH="$PWD/.venv/bin:$PATH"

# Builds in a folder that lasts, so that no kernel is compiled twice. Takes pip's arguments.
install_mixgemm() {
  echo "Installing into .venv. The first build takes 10 minutes or more on two cores."
  pip install --quiet "pip>=24" "scikit-build-core>=0.11" "pybind11>=2.13" "cmake>=3.26" ninja
  python cmake/backend.py | xargs -r pip install --quiet
  pip install --quiet --no-build-isolation -Cbuild-dir=build "$@"
}
