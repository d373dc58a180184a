#!/usr/bin/env bash
# Installs mixgemm into .venv, builds the C++ tests and the emulator, and runs every test.
source "$(dirname "$0")/environment.sh"

# Unpacks the distribution's GoogleTest, which needs no root. Failing that, CMake downloads it.
googletest=$PWD/build/googletest
if [ ! -d /usr/src/googletest ] && [ ! -d "$googletest/usr" ] && command -v apt-get >/dev/null; then
  mkdir -p "$googletest/lists/partial"
  apt=(apt-get -qq -o "Dir::State::Lists=$googletest/lists" -o "Dir::Cache=$googletest")
  (cd "$googletest" && "${apt[@]}" update && "${apt[@]}" download googletest && dpkg -x ./*.deb .) ||
    echo "GoogleTest will come from GitHub instead."
fi

install_mixgemm ".[test,bench,gguf,hub,onnx,torch]" torch==2.13.0 \
  -Ccmake.define.MIXGEMM_TESTS=ON -Ccmake.define.MIXGEMM_EMULATOR=ON

export OMP_NUM_THREADS=1 # pytest's workers already fill the cores.
pytest -n auto --maxprocesses 8
if [ -d build/emulated ]; then
  PYTHONPATH=$PWD/build/emulated pytest -n auto --maxprocesses 8 -m emulated
fi
