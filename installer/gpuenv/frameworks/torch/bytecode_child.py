"""Child process, in the environment's Python: compile what torchvision's import is about to need.

A first import spends most of its time compiling, on one core. torchvision brings in torch's compiler, which is
half of that work and can be done on another core while torch itself is imported.
"""

import compileall
import importlib
import importlib.util
from pathlib import Path


def folder_of(package: str) -> Path:
    spec = importlib.util.find_spec(package)
    if not spec or not spec.origin:
        raise ModuleNotFoundError(package)
    return Path(spec.origin).parent


def main() -> None:
    folders = (folder_of("torchvision"), folder_of("torch") / "_dynamo")
    if all((folder / "__pycache__").exists() for folder in folders):
        return
    importlib.import_module("sympy")  # Most of its files are never imported, so its folder is not compiled whole.
    for folder in folders:
        compileall.compile_dir(folder, quiet=2)


if __name__ == "__main__":
    main()
