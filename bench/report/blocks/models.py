"""Tables of whole models in PyTorch, and of their checkpoints."""

from bench import tables
from bench.report.figures import Results
from bench.report.labels import ARCHITECTURES, MODEL_CONTENDERS
from bench.report.markdown import table


def generation(results: Results) -> str:
    rows = []
    for architecture, label in ARCHITECTURES.items():
        cells = []
        for case in "replay 1", "eager 1":
            ours, theirs = (results.token_time(architecture, case, c) for c in ("w4a16", "bf16"))
            if ours and theirs:
                cells.append([f"{ours:#.3g}", f"{theirs:#.3g}", f"{theirs / ours:.2f}"])
        if len(cells) == 2:
            rows.append([label, *cells[0], *cells[1]])
    columns = "bf16", "Speedup"
    header = ["Architecture", "`mgt.generate`, int4", *columns, "`model.generate`, int4", *columns]
    return table(header, rows)


def generation_peers(results: Results) -> str:
    def text(contender: str, case: str) -> str:
        time = results.token_time("qwen2.5-1.5b", case, contender)
        return f"{time:.2f}" if time else ""

    rows = [
        [label, text(name, "replay 1"), text(name, "replay 16")]
        for name, label in MODEL_CONTENDERS.items()
    ]
    return table(["Linear layers", "Batch 1", "Batch 16"], rows)


def training(results: Results) -> str:
    figures = {
        "lora_step": "A LoRA step with {}, ms",
        "lora_memory": "Peak memory with {}, MB",
        "backward": "Backward pass of {}, µs",
        "backward_on_gpu": "Backward pass of {}, on the GPU alone, µs",
        "host_time": "Host time of a layer's call with {}, µs",
    }
    rows = [
        [
            label.format(row["case"].replace(", ", " or ")),
            *(f"{row[c]:,.{int(row[c] < 100)}f}" for c in ("int4", "bf16")),
            f"{row['ratio']:.2f}",
        ]
        for figure, label in figures.items()
        for row in results.rows[tables.TRAINING]
        if row["figure"] == figure
    ]
    return table(["What", "int4", "bf16", "Ratio"], rows)


def loading(results: Results) -> str:
    columns = "gigabytes", "load_s", "read_s", "read_into_one_buffer_s"
    return table(
        ["Format", "GB", "Loading and packing, s", "Reading, s", "Reading into one buffer, s"],
        [[r["format"], *(f"{r[c]:.1f}" for c in columns)] for r in results.rows[tables.LOADING]],
    )


def memory(results: Results) -> str:
    return table(
        ["Command", "Source, MB", "Files", "Peak, MB"],
        [
            [f"`{r['command']}`", f"{r['source_mb']:,}", r["files"], r["peak_resident_mb"]]
            for r in sorted(results.rows[tables.MEMORY], key=lambda r: r["command"], reverse=True)
        ],
    )


BLOCKS = (generation, generation_peers, training, loading, memory)
