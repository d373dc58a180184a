"""Options that several commands share."""

import argparse


def add_format_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--bits", type=int, choices=(4, 8), default=4, help="(default: 4)")
    parser.add_argument(
        "--group-size",
        type=group_size,
        default=128,
        help='a multiple of 16, or "channel" (default: 128)',
    )
    parser.add_argument("--asymmetric", action="store_true", help="give each group a zero point")


def add_input_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--quantize-input",
        choices=("int8_row", "int8_block128"),
        help="quantize the activations too, and multiply integers",
    )


def group_size(text: str) -> int | None:
    return None if text.lower() in ("channel", "none", "-1") else int(text)


def positive_integer(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)
