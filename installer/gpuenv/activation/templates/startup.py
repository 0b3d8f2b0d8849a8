# Written by gpuenv, which replaces any edits.
"""What every Python of this environment does as it starts on Windows, so that nothing depends on activation.

It imports nothing that Python has not loaded already. All paths follow the environment if that is moved.
"""

import os
import sys

OWN = os.path.dirname(__file__)
ROOT = os.path.dirname(os.path.dirname(OWN))
ACTIVE = "GPUENV_ACTIVE"
INSTALLERS = ("pip", "pip.pyz", "__pip-runner__.py", "uv")


def is_same(first: str, second: str) -> bool:
    return os.path.normcase(os.path.normpath(first)) == os.path.normcase(os.path.normpath(second))


def edit_list(name: str, first: "list[str]", last: "list[str]", without: "list[str]", gap: str = os.pathsep) -> None:
    now = [entry for entry in os.environ.get(name, "").split(gap) if entry]
    kept = [entry for entry in now if not any(is_same(entry, other) for other in (*first, *without))]
    missing = [entry for entry in last if not any(is_same(entry, other) for other in (*first, *kept))]
    os.environ[name] = gap.join([*first, *kept, *missing])


def set_variables(values: "dict[str, str]", stale: "dict[str, list[str]]") -> None:
    """An empty value clears. Under another environment's activation, all that is set is stale here."""
    is_another_active = ACTIVE in os.environ
    for name, value in values.items():
        now = os.environ.get(name)
        if is_another_active or not now or now in stale.get(name, ()):
            os.environ[name] = value
            if not value:
                del os.environ[name]


def folders_matching(pattern: str) -> "list[str]":
    """The glob module would double the time that Python takes to start."""
    parent, star, rest = pattern.partition("/*/")
    folder = os.path.normpath(os.path.join(ROOT, parent))
    if not star or not os.path.isdir(folder):
        return [folder]
    return [os.path.normpath(os.path.join(folder, name, rest)) for name in sorted(os.listdir(folder))]


def show_libraries(folders: "list[str]") -> None:
    """Extensions search the added folders and not PATH. A library that loads another by name does the opposite."""
    present = [folder for folder in folders if os.path.isdir(folder)]
    for folder in present if sys.platform == "win32" else ():
        vars(os)["add_dll_directory"](folder)
    edit_list("PATH", present, [], [])


def starting_program() -> str:
    """The name of the script or the module that Python is about to run."""
    words = getattr(sys, "argv", None) or [""]
    name = os.path.basename(words[0]).lower()
    if name != "-m":
        name = (name[:-4] if name.endswith(".exe") else name).rstrip("0123456789.")
        return "" if name == "uv" else name  # That is the launcher itself.
    name = "".join(whole_command()[-len(words) :][:1])
    return name.partition("m")[2] if name.startswith("-") else name


def whole_command() -> "list[str]":
    if hasattr(sys, "orig_argv"):
        return sys.orig_argv
    import ctypes  # Python 3.8 and 3.9.

    libraries, count = vars(ctypes)["windll"], ctypes.c_int()
    libraries.kernel32.GetCommandLineW.restype = ctypes.c_wchar_p
    libraries.shell32.CommandLineToArgvW.restype = ctypes.POINTER(ctypes.c_wchar_p)
    words = libraries.shell32.CommandLineToArgvW(libraries.kernel32.GetCommandLineW(), ctypes.byref(count))
    return list(words[: count.value])


def guard_installer() -> None:
    name, script = starting_program(), os.path.join(OWN, "guard.py")
    if name in INSTALLERS and os.path.exists(script):
        with open(script, "rb") as file:
            exec(file.read(), {"__name__": name, "__file__": script})


def start(
    prefix: str,
    values: "dict[str, str]",
    stale: "dict[str, list[str]]",
    lists: "dict[str, tuple[list[str], str]]",
    drops: "dict[str, list[str]]",
    launchers: "list[str]",
    programs: "list[str]",
    folders: "list[str]",
    patterns: "list[str]",
) -> None:
    """`prefix` is where the environment was set up."""
    root = prefix if os.path.exists(prefix) and os.path.samefile(prefix, ROOT) else ROOT

    def here(paths: "list[str]") -> "list[str]":
        return [path.replace(prefix, root) for path in paths]

    if not any(is_same(os.environ.get(ACTIVE, ""), place) for place in (root, ROOT)):
        if os.environ.get("GPUENV_NO_HOOK"):
            return
        set_variables({name: here([value])[0] for name, value in values.items()}, stale)
        for name, (entries, gap) in lists.items():
            edit_list(name, [], here(entries), [], gap)
    for name in filter(os.environ.get, drops):
        edit_list(name, [], [], drops[name])
    show_libraries([*here(folders), *(folder for pattern in patterns for folder in folders_matching(pattern))])
    edit_list("PATH", here(launchers), here(programs), [])
    guard_installer()


# @START@
