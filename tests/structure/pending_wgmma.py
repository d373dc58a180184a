"""Finds machine code that overwrites a register which a pending wgmma has yet to read.

A wgmma reads its A operand from registers some time after it is issued. ptxas is meant to keep
them until the wait, but with enough branches in between it can reuse them, and gives no warning.
The results are then wrong now and then, and only on a busy GPU.
"""

import re

_INSTRUCTION = re.compile(r"/\*([0-9a-f]{4,})\*/\s+(@\S+ )?(\S+)(.*?);")


def overwrites(sass):
    """The offending instructions of one kernel, along every path through it."""
    code = _INSTRUCTION.findall(sass)
    places = {int(address, 16): i for i, (address, *_) in enumerate(code)}
    found, seen, paths = set(), set(), [(0, (), frozenset())]
    while paths:
        state = paths.pop()
        place, committed, issued = state
        if state in seen or place == len(code):
            continue
        seen.add(state)
        address, guard, operation, operands = code[place]
        goes_on = True
        if "GMMA" in operation:
            first = int(re.findall(r"\bR(\d+)", operands)[1])
            issued |= set(range(first, first + 4))
            if "gsb" in operands:
                committed, issued = (*committed, issued), frozenset()
        elif operation.startswith("WARPGROUP.DEPBAR"):
            pending = int(operands.split()[-1], 16)
            committed = committed[-pending:] if pending else ()
        elif operation.startswith("BRA"):
            paths.append((places[int(operands.split()[-1], 16)], committed, issued))
            goes_on = guard or operation != "BRA" or "P" in operands
        elif operation == "EXIT":
            goes_on = guard
        elif _written(operation, operands) & issued.union(*committed):
            found.add(f"{address}: {operation}{operands}")
        if goes_on:
            paths.append((place + 1, committed, issued))
    return sorted(found)


def _written(operation, operands):
    target = re.match(r" (?:P\w+, )?R(\d+)", operands)
    if not target:
        return set()
    count = 4 if re.search(r"\.128|88\.4", operation) else 1
    count = 2 if re.search(r"\.64|WIDE|CS2R", operation) else count
    return set(range(int(target[1]), int(target[1]) + count))
