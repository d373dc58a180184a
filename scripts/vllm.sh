#!/usr/bin/env bash
# Tests the plug-in on the CPU under the oldest vLLM that it supports and the newest, side by side,
# after scripts/test.sh has installed mixgemm. Takes pytest's arguments.
source "$(dirname "$0")/environment.sh"
folder=$PWD/build/vllm
oldest=0.30.0
newest=$(pip index versions vllm 2>/dev/null | sed -nE '1s/.*\((.*)\)/\1/p')

# Installed whole, vLLM would bring gigabytes of CUDA libraries. These are what its layers import.
install() { pip install --quiet --no-compile --upgrade --no-warn-conflicts --target "$@"; }
if [ ! -e "$folder/dependencies.done" ] || [ scripts/vllm.sh -nt "$folder/dependencies.done" ]; then
  install "$folder/dependencies" aiohttp blake3 cachetools cbor2 cloudpickle einops 'fastapi<0.137' \
    llguidance loguru msgspec openai openai-harmony partial-json-parser pillow prometheus-client \
    psutil py-cpuinfo pybase64 python-multipart pyzmq requests uvicorn uvloop
  install "$folder/dependencies" --no-deps apache-tvm-ffi xgrammar
  touch "$folder/dependencies.done"
fi

test_release() {
  local site=$folder/$1
  if [ ! -e "$site.done" ]; then
    install "$site" --no-deps "vllm==$1"
    find "$site" -name '*.so' -delete
    install "$site" --no-deps "$(grep -om1 'compressed-tensors==[0-9.]*' "$site"/vllm-*/METADATA)"
    touch "$site.done"
  fi
  OMP_NUM_THREADS=1 PYTHONPATH=$site:$folder/dependencies${PYTHONPATH:+:$PYTHONPATH} \
    pytest -q -p no:cacheprovider --basetemp "$site.temp" tests/vllm_plugin "${@:2}" 2>&1 |
    sed "s/^/vLLM $1: /"
}

test_release "$oldest" "$@" &
first=$!
test_release "$newest" "$@" &
second=$!
status=0
wait "$first" || status=$?
wait "$second" || status=$?
exit "$status"
