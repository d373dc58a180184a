"""Every target, beside what was measured."""

from bench.report.targets import experts, formats, grid, models

SECTIONS = {
    "The grid, over the best peer": grid.speedups,
    "The grid's options": grid.options,
    "Held to sm_80": grid.sm80,
    "The choice of tile": grid.tiles,
    "Small kernels and host time": grid.overheads,
    "Other formats, over the best peer": formats.speedups,
    "Other formats, against int4 and int8": formats.costs,
    "Mixtures of experts": experts.targets,
    "vLLM": models.serving,
    "PyTorch and checkpoints": models.pytorch,
}
