"""Reading other tools' quantized checkpoints, and reading and writing our own."""

from mixgemm.checkpoints.checkpoint import Checkpoint, load
from mixgemm.checkpoints.writer import save

__all__ = ["Checkpoint", "load", "save"]
