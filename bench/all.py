"""Run the measurements one after another, importing PyTorch only once."""

import importlib

from bench import session, tables


def main() -> None:
    names = [table.name for table in tables.MEASURED]
    parser = session.parser(__doc__)
    parser.add_argument("--only", nargs="+", choices=names, default=names, help="in this order")
    args = parser.parse_args()
    session.run_all(args, [importlib.import_module(f"bench.{name}").plan for name in args.only])


if __name__ == "__main__":
    main()
