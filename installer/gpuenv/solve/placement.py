"""The environment that the plan is for: its kind, its Python, and whether its folder's name will do."""

import os

from gpuenv.backends.protocol import Backend
from gpuenv.environment.prefix import site_for
from gpuenv.errors import Conflict, Refusal
from gpuenv.facts.situation import Situation
from gpuenv.frameworks import FRAMEWORK
from gpuenv.model.notes import Notebook, Relaxation
from gpuenv.model.prefix import Interpreter, Prefix
from gpuenv.model.toolchain import Toolchain
from gpuenv.versions import major_minor, numbers

OLDEST_PYTHON = (3, 8)
# nvcc and hipcc pass their own paths through a shell, inside double quotes.
_BREAKS_COMPILERS = '"$`\\'
# Extension builders write the compiler's path into ninja files unquoted, and CMake splits at semicolons.
_BREAKS_BUILDERS = " '();&|<>#*?[]"


def python_to_plan_for(situation: Situation, notes: Notebook) -> Interpreter:
    """The environment's own, else the one that was named, else the one at hand."""
    prefix, goal = situation.environment.prefix, situation.goal
    if goal.conda and prefix.kind == "venv":
        raise Refusal(
            f"{prefix.path} is a venv, and --conda was given", "Name a new folder with --env, or drop --conda."
        )
    python = _its_own(prefix, situation, notes) if prefix.python else _for_a_new_one(situation)
    if numbers(python.version) >= OLDEST_PYTHON:
        return python
    oldest = ".".join(map(str, OLDEST_PYTHON))
    if prefix.python or not _gave_way(situation, oldest, f"gpuenv serves Python {oldest} and newer", notes):
        hint = "Make a new environment with --env and `--python 3.12`."
        raise Conflict(f"Python {python.version} is older than {oldest}", hint, culprits=("python",))
    return Interpreter(oldest)


def _its_own(prefix: Prefix, situation: Situation, notes: Notebook) -> Interpreter:
    assert prefix.python
    asked = situation.goal.python
    wished, own = numbers(asked.version) if asked else (), numbers(prefix.python)
    if not asked or wished == own[: len(wished)]:
        return Interpreter(prefix.python)
    if wished < own and _gave_way(situation, major_minor(prefix.python), "the environment has a later one", notes):
        return Interpreter(prefix.python)
    raise Refusal(
        f"{prefix.path} has Python {prefix.python}, and {asked.version} is asked for",
        "Name a new environment with --env or -n, or change --python or the file that names the version.",
    )


def _for_a_new_one(situation: Situation) -> Interpreter:
    python = situation.goal.python or situation.python_at_hand
    if situation.goal.conda or situation.environment.prefix.kind == "conda":
        return Interpreter(major_minor(python.version) if python.executable else python.version)
    return python


def _gave_way(situation: Situation, version: str, why: str, notes: Notebook) -> bool:
    """Only a file's Python does, and only where the user has agreed to that."""
    goal = situation.goal
    if not (goal.python and goal.python_origin and situation.intent.nearest):
        return False
    notes.relaxed.append(Relaxation("python", f"python=={goal.python.version}", version, why))
    return True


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
