"""The one entry point: `python -m bench COMMAND`."""

import importlib
import sys

# For each subject, its commands' modules and summaries.
SUBJECTS = {
    "Start here": {
        "fetch": ("peers.fetch", "download the peers' kernels"),
        "warm": ("peers.warm", "compile the peers' kernels ahead, in parallel"),
        "all": ("all", "run several of the measurements of layers in one process"),
        "report": ("report.command", "list the targets; rewrite the docs' tables and plots"),
    },
    "Layers": {
        "grid": ("dense.grid", "int4 and int8 on nine layers, beside the peers"),
        "formats": ("dense.formats", "FP8, FP4, other widths and GGUF's types on four layers"),
        "experts": ("experts.moe", "four whole mixture-of-experts layers, beside the peers"),
        "scales": ("dense.scales", "one tile with every kind of scales"),
        "occupancy": ("dense.occupancy", "layers that start too few blocks; needs ncu"),
        "rowwise": ("dense.rowwise", "the activation quantizer and the normalizer"),
        "overheads": ("dense.overheads", "host time, compiling, size and quantizing; needs CuPy"),
        "previous": ("dense.previous", "the grid beside an earlier build"),
    },
    "Whole models": {
        "generation": ("models.generation", "time per token in PyTorch"),
        "training": ("models.training", "the backward pass and a LoRA step"),
        "serving": ("serving.__main__", "time and check vLLM engines; needs vLLM"),
        "quality": ("models.quality", "perplexity, and the error of logits"),
        "checkpoints": ("models.checkpoints", "the time to load one, and the memory to write one"),
        "gguf": ("models.gguf_file", "write the float GGUF file that `quality` needs"),
    },
    "The cost models": {
        "sweep": ("cost_model.sweep", "time many tiles of dense layers"),
        "fit": ("cost_model.fit", "fit the dense cost model to that sweep"),
        "expert-sweep": ("cost_model.expert_sweep", "time many tiles of experts"),
        "expert-fit": ("cost_model.expert_fit", "fit the experts' cost model to that sweep"),
        "selection": ("cost_model.selection", "the automatic tile against the best one"),
        "smoothness": ("cost_model.smoothness", "what one more token costs"),
    },
}
MODULES = {name: module for group in SUBJECTS.values() for name, (module, _) in group.items()}


def usage() -> str:
    lines = ["usage: python -m bench COMMAND [--help]"]
    for subject, commands in SUBJECTS.items():
        lines += ["", subject, *(f"  {name:14}{text}" for name, (_, text) in commands.items())]
    return "\n".join(lines)


def main() -> None:
    """A command's module has a `main`, or else a `plan` for the session to run."""
    name, *arguments = sys.argv[1:] or ["--help"]
    if name in ("-h", "--help"):
        print(usage())
        return
    if name not in MODULES:
        raise SystemExit(f"There is no command {name!r}.\n\n{usage()}")
    sys.argv = [f"python -m bench {name}", *arguments]
    module = importlib.import_module(f"bench.{MODULES[name]}")
    if hasattr(module, "main"):
        module.main()
    else:
        from bench.harness import session  # This imports PyTorch, which the report does without.

        session.run_all(session.parser(module.__doc__).parse_args(), [module.plan])


if __name__ == "__main__":
    main()
