"""The command line and the report of a benchmark whose figures have stated limits."""

from __future__ import annotations

import argparse
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

from bench_brokers import Brokers, Product, add_options, chosen, machine, started
from local_nodes import say


@dataclass
class Figure:
    what: str
    value: float
    unit: str
    limit: float | None = None


Scenario = Callable[[Brokers, float], Iterator[Figure]]  # Is given fresh nodes and the scale.


def run_scenarios(description: str | None, scenarios: Mapping[str, Scenario], size: int = 1,
                  sizes: Mapping[str, int] | None = None) -> int:
    """Runs those that the command line names, each on `size` nodes or as `sizes` says. Returns the exit status."""
    parser = argparse.ArgumentParser(description=description, epilog=f"Scenarios: {', '.join(scenarios)}")
    add_options(parser)
    options = parser.parse_args()
    names, within = chosen(options.names, list(scenarios)), True
    say(machine())
    for name in names:
        with started(Product(), options.dir, (sizes or {}).get(name, size)) as brokers:
            for figure in scenarios[name](brokers, options.scale):
                verdict = ""
                if figure.limit and options.scale == 1:
                    within &= figure.value < figure.limit
                    verdict = f"{'under' if figure.value < figure.limit else 'OVER'} {figure.limit:g} {figure.unit}"
                whole = figure.value >= 100 or isinstance(figure.value, int)
                value = f"{figure.value:,.{0 if whole else 2}f}"
                say(f"{name:18}{figure.what:62}{value:>11} {figure.unit:3}{verdict}".rstrip())
    return 0 if within else 1
