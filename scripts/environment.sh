# Sourced by the other scripts: enters the checkout and its .venv, making that on first use.
# shellcheck shell=bash
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

[ -x .venv/bin/pip ] || "${PYTHON:-python3}" -m venv .venv
export PATH="$PWD/.venv/bin:$PATH"

# Builds in a folder that lasts, so that no kernel is compiled twice. Takes pip's arguments.
install_mixgemm() {
  echo "Installing into .venv. The first build takes about two minutes on two cores."
  pip install --quiet "pip>=24" "scikit-build-core>=1.2" "pybind11>=2.13" "cmake>=3.26" ninja
  python cmake/backend.py | xargs -r pip install --quiet
  # Of all that pip and the build print, only Ninja's count of compiled files, what pip installs, and
  # errors are shown.
  local log=build/install.log
  mkdir -p build
  pip install --verbose --no-build-isolation -Cbuild-dir=build "$@" 2>&1 | tee "$log" |
    sed -nu -E 's,^ *(\[[0-9]+/[0-9]+\] Building) .*/([^/]*)\.o$,\1 \2,p; /^ *Installing collected/p' || { tail -n 60 "$log" && false; }
}
