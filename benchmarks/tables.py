"""The command line of a benchmark that prints named tables, from replays of any labeled data."""

import argparse
import logging
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from lookback._launch.process_setup import prepare_process

Tables = Mapping[str, Callable[[Any], Iterator[str]]]


def table_parser(description: str | None, tables: Tables, seeds: int, features: Path) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", help="as for `lookback run --data`")
    parser.add_argument("table", nargs="*", help=f"any of {', '.join(tables)}; default: all")
    parser.add_argument("--preset")
    parser.add_argument("--set", action="append", default=[], metavar="NAME=VALUE")
    parser.add_argument("--seeds", type=int, default=seeds)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--features", type=Path, default=features, help="keeps a backbone's features")
    return parser


def prepared_options(parser: argparse.ArgumentParser) -> argparse.Namespace:
    options = parser.parse_args()
    options.features.mkdir(parents=True, exist_ok=True)
    prepare_process()
    logging.disable(logging.WARNING)
    return options


def print_tables(tables: Tables, bench: Any) -> int:
    """Returns the exit status, which is 1 if a target was missed."""
    for name in bench.options.table or tables:
        for line in tables[name](bench):
            print(f"{name}: {line}", flush=True)
    return int(bench.missed)
