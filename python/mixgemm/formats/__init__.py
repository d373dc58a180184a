"""Reading other tools' quantized checkpoints, and reading and writing our own."""

from mixgemm.formats.checkpoint import Checkpoint, load
from mixgemm.formats.writer import save

__all__ = ["Checkpoint", "load", "save"]
