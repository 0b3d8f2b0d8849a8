"""What the server of forks.py imports once for all of them."""

import gc
import importlib

for module in ("launcher", "gpuenv.cli.install", "gpuenv.cli.fix", "gpuenv.cli.add", "tomlkit", "yaml", "filelock"):
    importlib.import_module(module)
gc.freeze()
