#!/usr/bin/env bash
# Installs mixgemm into .venv and runs its demo.
source "$(dirname "$0")/environment.sh"

install_mixgemm . -Ccmake.define.MIXGEMM_TESTS=OFF -Ccmake.define.MIXGEMM_EMULATOR=OFF
mixgemm demo
