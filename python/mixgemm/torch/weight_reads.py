"""Finding the layers whose `weight` their owner uses directly, instead of calling the layer.

On a quantized layer, such an owner would fail or expand the weight at every call. Its bytecode
tells beforehand, for any model and with no sample input.
"""

import dis
import inspect
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from types import CodeType

from torch import nn

# A quantized layer's weight has these too.
_HARMLESS = [["weight", attribute] for attribute in ("dtype", "device", "shape")]


def layers_read_by_owners(model: nn.Module) -> set[nn.Module]:
    read = set()
    for owner in model.modules():
        # BLOOM reads its weights only to imitate tensor parallelism, which this option turns on.
        if not getattr(owner, "slow_but_exact", True):
            continue
        for root, path in _weight_reads(type(owner)):  # type: ignore[arg-type]
            for name, layer in owner.named_modules(remove_duplicate=False):
                if name == path or (root != "self" and name.endswith(f".{path}")):
                    read.add(layer)
    return read


@cache
def _weight_reads(owner: type) -> set[tuple[str, str]]:
    """("self", "a.b") for each `self.a.b.weight`; another root may stand for any submodule."""
    reads = set()
    for code in _reachable_from_forward(owner):
        if "weight" not in code.co_names:
            continue
        chains = _attribute_chains(code)
        found, checked = set(), set()
        for chain, following in zip(chains, [*chains[1:], []], strict=True):
            if "weight" in chain[2:] and chain[-2:] not in _HARMLESS:
                read = chain[0], ".".join(chain[1 : chain.index("weight", 2)])
                found.add(read)
                # T5 and others allow for quantized layers: isinstance(x.weight, torch.Tensor).
                if following == ["torch", "Tensor"]:
                    checked.add(read)
        reads |= found - checked
    return reads


def _reachable_from_forward(owner: type) -> Iterator[CodeType]:
    """Initializers read weights too, but they never run on a quantized layer."""
    names, seen = ["forward"], {"forward", "__init__"}
    while names:
        name = names.pop()
        for base in owner.__mro__:
            member = vars(base).get(name)
            member = member.fget if isinstance(member, property) else member
            if base is not nn.Module:
                for code in _under_decorators(member, set()):
                    names += set(code.co_names) - seen
                    seen.update(code.co_names)
                    yield code


def _under_decorators(member: object, seen: set[object]) -> Iterator[CodeType]:
    """A decorator that does not use `functools.wraps` keeps the method only in its closure."""
    if inspect.isfunction(member) and member not in seen:
        seen.add(member)
        function = inspect.unwrap(member)
        yield from _with_nested(getattr(function, "__code__", None))
        for cell in getattr(function, "__closure__", None) or ():
            with suppress(ValueError):  # The cell is empty.
                yield from _under_decorators(cell.cell_contents, seen)


def _with_nested(code: object) -> Iterator[CodeType]:
    if isinstance(code, CodeType):
        yield code
        for constant in code.co_consts:
            yield from _with_nested(constant)


def _attribute_chains(code: CodeType) -> list[list[str]]:
    """Each expression of the form `a.b.c`, as a list of its names."""
    chains: list[list[str]] = []
    for instruction in dis.get_instructions(code):
        value = instruction.argval
        if instruction.opname in ("LOAD_ATTR", "LOAD_METHOD"):
            chains[-1].append(value)
        elif instruction.opname != "EXTENDED_ARG":
            # From Python 3.13, one instruction may load two variables.
            chains.append([str(value[-1] if isinstance(value, tuple) and value else value)])
    return chains
