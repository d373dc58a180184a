"""Finds two races in a wgmma kernel's machine code, neither of which ptxas warns of.

Both give wrong results only now and then, and only on a busy GPU.
"""

import os
import re
import shutil
import subprocess
import sys

_INSTRUCTION = re.compile(r"/\*([0-9a-f]{4,})\*/\s+(@\S+ )?(\S+)(.*?);")


def cuobjdump(*arguments):
    # The PyPI builds come first; cuobjdump itself looks for nvdisasm on PATH.
    folders = [f"{folder}/nvidia/cu13/bin" for folder in sys.path] + os.get_exec_path()
    path = os.pathsep.join(folders)
    program = shutil.which("cuobjdump", path=path)
    assert program, "no cuobjdump: pip install '.[test]'"
    environment = {**os.environ, "PATH": path}
    return subprocess.run(
        [program, *arguments], env=environment, capture_output=True, text=True
    ).stdout


def overwrites(sass):
    """Instructions that write a register which a pending wgmma has yet to read.

    A wgmma reads its A operand some time after it is issued. ptxas should keep those registers
    until the wait, but with enough branches in between it can reuse them.
    """

    def step(state, operation, operands):
        committed, issued = state
        if "GMMA" in operation:
            first = int(re.findall(r"\bR(\d+)", operands)[1])
            issued |= set(range(first, first + 4))
            return ((*committed, issued), frozenset()) if "gsb" in operands else (
                committed,
                issued,
            ), False
        if operation.startswith("WARPGROUP.DEPBAR"):
            pending = int(operands.split()[-1], 16)
            return (committed[-pending:] if pending else (), issued), False
        return state, bool(_written(operation, operands) & issued.union(*committed))

    return _faults_on_every_path(sass, ((), frozenset()), step)


def early_releases(sass):
    """Arrivals that hand a stage back to TMA while a load from that stage may still be pending.

    A load is complete once an instruction has used its result or that of a later load, or after a
    proxy fence. While a wgmma is pending, an arrival releases the stage before the current one, so
    only loads from before the last wait for a full stage count.
    """

    def step(state, operation, operands):
        loads, wgmma_pending = state  # in order, each (registers, whether of an earlier stage)
        sources = set(map(int, re.findall(r"\bR(\d+)", operands)))
        done = max(
            (i + 1 for i, (registers, _) in enumerate(loads) if registers & sources), default=0
        )
        loads = () if operation.startswith("FENCE.VIEW.ASYNC") else loads[done:]
        if operation.startswith("LDS"):
            loads = (*loads, (frozenset(_written(operation, operands)), False))
        elif operation.startswith("SYNCS.PHASECHK"):
            loads = tuple((registers, True) for registers, _ in loads)
        elif "GMMA" in operation:
            wgmma_pending = True
        elif operation.startswith("WARPGROUP.DEPBAR"):
            wgmma_pending = int(operands.split()[-1], 16) > 0
        releases = operation.startswith("SYNCS.ARRIVE") and "A1T0" in operation
        early = releases and any(earlier or not wgmma_pending for _, earlier in loads)
        return (loads, wgmma_pending), early

    return _faults_on_every_path(sass, ((), False), step)


def _faults_on_every_path(sass, start, step):
    """`step(state, operation, operands)` gives the next state, and whether this is a fault."""
    code = _INSTRUCTION.findall(sass)
    assert code
    places = {int(address, 16): i for i, (address, *_) in enumerate(code)}
    found, seen, paths = set(), set(), [(0, start)]
    while paths:
        place, state = path = paths.pop()
        if path in seen or place == len(code):
            continue
        seen.add(path)
        address, guard, operation, operands = code[place]
        state, is_fault = step(state, operation, operands)
        if is_fault:
            found.add(f"{address}: {operation}{operands}")
        if operation.startswith("BRA"):
            paths.append((places[int(operands.split()[-1], 16)], state))
        ends = operation == "EXIT" or (operation == "BRA" and "P" not in operands)
        if guard or not ends:
            paths.append((place + 1, state))
    return sorted(found)


def _written(operation, operands):
    target = re.match(r" (?:P\w+, )?R(\d+)", operands)
    if not target:
        return set()
    count = 4 if re.search(r"\.128|88\.4", operation) else 1
    count = 2 if re.search(r"\.64|WIDE|CS2R", operation) else count
    return set(range(int(target[1]), int(target[1]) + count))
