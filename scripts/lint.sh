#!/usr/bin/env bash
# Checks the format of all code and the types of the package, after scripts/test.sh has installed it.
source "$(dirname "$0")/environment.sh"

pip install --quiet -r scripts/linters.txt
ruff check .
ruff format --check .
git ls-files -z '*.h' '*.cpp' '*.cuh' '*.cu' | xargs -0 clang-format --dry-run --Werror
mypy
