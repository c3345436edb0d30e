#!/usr/bin/env python3
"""Checks that the given C++ files include only the folders that tools/layers.bzl allows them.

Bazel's visibility checks the dependencies that a library declares. With GCC it still lets a file
include the headers of its dependencies' dependencies, which this script catches.
"""

import ast
import re
import sys
from pathlib import Path


def read_layers() -> dict[str, list[str]]:
    statements = ast.parse(Path(__file__).with_name("layers.bzl").read_text()).body
    return dict(ast.literal_eval(next(x for x in statements if isinstance(x, ast.Assign)).value))


def forbidden_includes(file: Path, layers: dict[str, list[str]]) -> list[str]:
    layer = max(filter(file.is_relative_to, layers), key=len, default=None)
    if layer is None:
        return []
    allowed = ["base", layer, *(label.partition(":")[0] for label in layers[layer])]
    headers = map(Path, re.findall(r'^#include "(.+)"', file.read_text(), re.MULTILINE))
    return [
        f"{file}: {layer}/ may not include {header}"
        for header in headers
        if any(map(header.is_relative_to, layers)) and not any(map(header.is_relative_to, allowed))
    ]


def main() -> None:
    layers = read_layers()
    if problems := [x for file in sys.argv[1:] for x in forbidden_includes(Path(file), layers)]:
        sys.exit("\n".join(problems))


if __name__ == "__main__":
    main()
