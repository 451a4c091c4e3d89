"""Run benchmark suites: `python -m benchmarks [SUITE...] [--record]`.

A suite is a module of `benchmarks/suites` with a `figures()` generator. The first line of its
docstring is its title, and the rest is its method. `--record` rewrites the suite's section of
docs/benchmarks.md. A figure's target is printed, but is no part of that page.
"""

import argparse
import importlib
import inspect
import pkgutil
import re
from pathlib import Path

HERE = Path(__file__).parent
PAGE = HERE.parent / "docs" / "benchmarks.md"
HEADER = "| Case | Against | Measured |\n| --- | --- | --- |"


def number(value, unit):
    digits = f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
    return digits + (unit if unit in ("x", "%", "") else f" {unit}")


def line(figure):
    measured = number(figure.value, figure.unit) + " ↓" * (figure.at_most and figure.unit == "x")
    return f"| {figure.case} | {figure.against} | {measured} |"


def verdict(figure):
    if figure.target is None:
        return ""
    bound = "at most" if figure.at_most else "at least"
    return f" {bound} {number(figure.target, figure.unit)}" + (": missed" if figure.missed else "")


def record(name, section):
    start, end = f"<!-- {name} -->", f"<!-- /{name} -->"
    page, block = PAGE.read_text(), f"{start}\n{section}\n{end}"
    page, found = re.subn(f"{start}.*{end}", lambda _: block, page, flags=re.DOTALL)
    PAGE.write_text(page if found else f"{page}\n{block}\n")


def main():
    names = [module.name for module in pkgutil.iter_modules([str(HERE / "suites")])]
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=", ".join(names))
    parser.add_argument("--record", action="store_true")
    arguments = parser.parse_args()
    if unknown := set(arguments.suites) - set(names):
        parser.error(f"no such suite: {', '.join(sorted(unknown))}")
    for name in arguments.suites or names:
        suite = importlib.import_module(f"benchmarks.suites.{name}")
        title, _, method = inspect.getdoc(suite).partition("\n\n")
        lines = [f"## {title.rstrip('.')}\n\n`python -m benchmarks {name}`. {method}\n\n{HEADER}"]
        print(lines[0], flush=True)
        for figure in suite.figures():
            lines.append(line(figure))
            print(lines[-1] + verdict(figure), flush=True)
        if arguments.record and len(lines) > 1:
            record(name, "\n".join(lines))


if __name__ == "__main__":
    main()
