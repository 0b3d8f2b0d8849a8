"""Child process, in the environment's Python: run a package's test from its recipe.

Its argument is JSON: `steps` of code, and `libraries` that must load by name. It prints JSON.
A test that shows less than a computation says what it shows in `SHOWN`.
"""

from __future__ import annotations

import ctypes
import gc
import json
import runpy
import sys
import tempfile
from typing import Any


def main(job: dict[str, Any]) -> dict[str, object]:
    try:
        for library in job["libraries"]:
            ctypes.CDLL(library)
        # From a file, because JIT compilers read the source of what they compile.
        with tempfile.NamedTemporaryFile("w", suffix=".py") as script:
            script.write("\n".join(job["steps"]))
            script.flush()
            names = runpy.run_path(script.name)
    except Exception as error:
        return {"error": f"{type(error).__name__}: {' '.join(str(error).split())[:400]}"}
    return {"shown": names.get("SHOWN", "")}


if __name__ == "__main__":
    gc.disable()  # An import frees next to nothing, and spends a fifth of its time on looking.
    print("\n" + json.dumps(main(json.loads(sys.argv[1]))), flush=True)
