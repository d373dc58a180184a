#!/usr/bin/env bash
# Runs the Python tests on the CPU against the oldest versions that pyproject.toml allows, of Python
# and of each dependency. Takes pytest's arguments.
set -euo pipefail
cd "$(dirname "$0")/.."
oldest=$PWD/build/oldest
mkdir -p "$oldest"

# Every "name>=version" becomes "name==version".
grep -oE '"[[:alnum:]_-]+>=[0-9.]+' pyproject.toml | sed 's/"//; s/>=/==/' >"$oldest/floors.txt"
python_floor=$(sed -nE 's/^requires-python = ">=(.*)"/\1/p' pyproject.toml)
torch_floor=$(sed -n 's/^torch==//p' "$oldest/floors.txt" | sort -u)

[ -x "$oldest/uv/bin/uv" ] || "${PYTHON:-python3}" -m pip install --quiet --target "$oldest/uv" uv
environment=$oldest/python$python_floor-torch$torch_floor
export PATH="$environment/bin:$oldest/uv/bin:$PATH"
if [ ! -x "$environment/bin/python" ]; then
  # PyPI's PyTorch brings gigabytes of CUDA libraries, while conda-forge has a build without them.
  if command -v micromamba >/dev/null; then
    micromamba create --quiet --yes --prefix "$environment" --channel conda-forge \
      "python=$python_floor" "pytorch==$torch_floor=cpu_generic*"
  else
    uv venv --quiet --python "$python_floor" "$environment"
  fi
fi

# This leaves out the test extra's JAX, which needs NumPy 2, and its CUDA tools.
MIXGEMM_CUDA=off uv pip install --quiet --python "$environment/bin/python" \
  --constraints "$oldest/floors.txt" --build-constraints "$oldest/floors.txt" \
  --reinstall-package mixgemm ".[bench,gguf,hub,onnx,torch]" \
  hypothesis onnxruntime peft pytest pytest-timeout pytest-xdist

[ $# -gt 0 ] || set -- -n auto --maxprocesses 8 tests/{benchmarks,python,pytorch,releases}
unset PYTHONPATH
# A pickle of a whole model names the internals of the transformers release that wrote it.
OMP_NUM_THREADS=1 python -m pytest -m "not gpu and not slow" \
  --deselect tests/releases/test_releases.py::test_pickled_models "$@"
