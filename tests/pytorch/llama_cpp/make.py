"""Writes logits.npz, given the path of the program that logits.c builds."""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import tiny_gguf

logits = {}
with tempfile.TemporaryDirectory() as folder:
    for model in tiny_gguf.MODELS:
        file = tiny_gguf.write(Path(folder, f"{model}.gguf"), model, expanded=True)
        command = [sys.argv[1], file, *map(str, tiny_gguf.TOKENS)]
        logits[model] = np.frombuffer(subprocess.check_output(command), np.float32)
np.savez(Path(__file__).with_name("logits.npz"), **logits)
