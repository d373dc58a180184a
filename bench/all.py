"""Run the measurements of layers one after another, importing PyTorch only once."""

from bench.cost_model import selection, smoothness
from bench.dense import formats, grid, occupancy, overheads, rowwise, scales
from bench.experts import moe
from bench.harness import session

PLANNERS = {
    "grid": grid.plan,
    "formats": formats.plan,
    "experts": moe.plan,
    "overheads": overheads.plan,
    "rowwise": rowwise.plan,
    "smoothness": smoothness.plan,
    "selection": selection.plan,
    "scales": scales.plan,
    "occupancy": occupancy.plan,
}


def main() -> None:
    parser = session.parser(__doc__)
    names = list(PLANNERS)
    parser.add_argument("--only", nargs="+", choices=names, default=names, help="in this order")
    args = parser.parse_args()
    session.run_all(args, [PLANNERS[name] for name in args.only])
