"""What the plug-in adds to the key of vLLM's compile cache.

A compiled graph names the parameters of each layer and holds its layout as a constant. A layout
depends on the weight's values as well as its format, and vLLM's key covers neither those nor the
installed packages.
"""

import hashlib

from mixgemm.version import __version__

_digest = hashlib.sha256(__version__.encode())


def add(*facts: object) -> None:
    """Records something that a compiled graph will depend on."""
    _digest.update(repr(facts).encode())


def current() -> str:
    return _digest.hexdigest()
