"""The environment that the plan is for: its kind, its Python, and whether its folder's name will do."""

import os

from gpuenv.backends.protocol import Backend
from gpuenv.environment.prefix import site_for
from gpuenv.errors import Refusal
from gpuenv.facts.situation import Situation
from gpuenv.frameworks import FRAMEWORK
from gpuenv.model.notes import Notebook
from gpuenv.model.prefix import Interpreter, Prefix
from gpuenv.model.toolchain import Toolchain
from gpuenv.versions import major_minor, numbers

OLDEST_PYTHON = (3, 8)
# nvcc and hipcc pass their own paths through a shell, inside double quotes.
_BREAKS_COMPILERS = '"$`\\'
# Extension builders write the compiler's path into ninja files unquoted, and CMake splits at semicolons.
_BREAKS_BUILDERS = " '();&|<>#*?[]"


def python_to_plan_for(situation: Situation) -> Interpreter:
    """The environment's own, else the one that was named, else the one at hand."""
    prefix, goal = situation.environment.prefix, situation.goal
    if goal.conda and prefix.kind == "venv":
        raise Refusal(
            f"{prefix.path} is a venv, and --conda was given", "Name a new folder with --env, or drop --conda."
        )
    if prefix.python:
        wished = numbers(goal.python.version) if goal.python else ()
        if wished != numbers(prefix.python)[: len(wished)] and goal.python:
            raise Refusal(
                f"{prefix.path} has Python {prefix.python}, and {goal.python.version} is asked for",
                "Name a new environment with --env or -n, or change --python or the file that names the version.",
            )
        python = Interpreter(prefix.python)
    else:
        python = goal.python or situation.python_at_hand
        if goal.conda or prefix.kind == "conda":
            python = Interpreter(major_minor(python.version) if python.executable else python.version)
    if numbers(python.version) < OLDEST_PYTHON:
        raise Refusal(
            f"Python {python.version} is older than 3.8", "Make a new environment with --env and `--python 3.12`."
        )
    return python


def planned_prefix(situation: Situation, python: Interpreter) -> Prefix:
    """The environment as it will be."""
    prefix = situation.environment.prefix
    if prefix.python:
        return prefix
    kind = prefix.kind or ("conda" if situation.goal.conda else "venv")
    return Prefix(prefix.path, kind, python.version, site_for(prefix.path, python.version))


def check_folder_name(prefix: Prefix, backend: Backend, toolchain: Toolchain | None, notes: Notebook) -> None:
    """Refuse a path that activation or the compiler cannot work in, and warn of one that builders trip on."""
    path = str(prefix.path)
    elsewhere = "Choose another folder with --env."
    if unusable := [c for c in path if c == os.pathsep or c < " " or "\ud800" <= c <= "\udfff"]:
        raise Refusal(
            f"the path {path!a} holds {unusable[0]!a}, which PATH and activation scripts cannot carry", elsewhere
        )
    if not toolchain or not toolchain.root:
        return
    compiler = backend.programs[0]
    if fatal := [character for character in _BREAKS_COMPILERS if character in path]:
        raise Refusal(
            f"{compiler} cannot work in {path}: it passes its own path through a shell, which reads "
            f"{' and '.join(fatal)}",
            elsewhere,
        )
    if " " in path and backend.compiler_trips_on_spaces:
        notes.warnings.append(
            f"the vendor's {compiler} fails under a path with a space; choose another folder with --env"
        )
    if awkward := [repr(character) for character in _BREAKS_BUILDERS if character in path]:
        notes.warnings.append(
            f"the environment's path holds {' and '.join(awkward)}. {FRAMEWORK.name}'s and "
            "tvm-ffi's extension builders do not "
            f"quote the path of {compiler} and will fail there; to use them, choose another folder with --env"
        )
