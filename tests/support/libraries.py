"""Small shared libraries, compiled on the spot."""

import tempfile
from pathlib import Path

from support.tools import check


def library(folder, links=(), opens=(), calls=(), names=()):
    """One that links some sonames, opens others with dlopen, calls some functions and merely holds some names."""
    work = Path(tempfile.mkdtemp(dir=folder))
    source = ["#include <dlfcn.h>", *(f"void {function}(void);" for function in calls)]
    source += [f'const char *name{number} = "{name}";' for number, name in enumerate(names)]
    body = [*(f'dlopen("{soname}", RTLD_NOW);' for soname in opens), *(f"{function}();" for function in calls)]
    (work / "core.c").write_text("\n".join([*source, "void start(void) {", *body, "}"]))
    for soname in links:
        check("gcc", "-shared", "-x", "c", "/dev/null", f"-Wl,-soname,{soname}", "-o", work / soname)
    check("gcc", "-shared", "-fPIC", "core.c", "-Wl,--no-as-needed", *links, "-o", "core.so", cwd=work)
    return work / "core.so"
