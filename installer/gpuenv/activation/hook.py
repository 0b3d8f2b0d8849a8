"""The .pth file that supplies the variables to a Python that was started without activation.

Python compiles it at every start, so it is one short line that imports nothing new. It works on
bytes, because neither the file's encoding nor the locale is known then.
"""

import os
from collections.abc import Iterable, Mapping

from gpuenv.host.amd import KFD_NODES
from gpuenv.model.activation import (
    ACTIVE,
    CONDA_STATE,
    CONDA_TABLES,
    CONDA_UNSET,
    GUARD_SCRIPT,
    MASK,
    OTHER_MASKS,
    OWN_MASK,
    Activation,
)
from gpuenv.model.prefix import OWN_FOLDER

HOOK_FILE = "gpuenv-variables.pth"
OFF_SWITCH = "GPUENV_NO_HOOK"

# `other` is set under another environment's activation, all of whose values are stale here.
_START = """\
other=env.get(active)
env.setdefault(b"PATH",os.defpath.encode())
"""
# As at activation, conda's variables come first, and yield to those that gpuenv sets or clears.
_CONDAS = """\
try:
 with open(conda_state,"rb") as file:condas=__import__("json").load(file)
 for name,value in {**condas.get(tables[0],{}),**condas.get(tables[1],{})}.items():
  name=os.fsencode(name)
  if value!=unset and (other or name not in env) and (name in lists or b"\\0%s="%name not in b"\\0"+values):
   env[name]=os.fsencode(str(value))
except (OSError,ValueError,LookupError,TypeError,AttributeError):pass
"""
_VARIABLES = """\
for pair in values.split(b"\\0")[:-1]:
 name,_,value=pair.partition(b"=")
 now=env.get(name)
 if name in lists:
  gap=b" " if name in spaced else b":"
  if value not in (now or b"").split(gap):env[name]=gap.join(filter(None,(value,now) if other else (now,value)))
 elif other or not now or b"\\0%s=%s\\0"%(name,now) in stale:
  if value:env[name]=value
  else:env.pop(name,0)
"""
# The launcher must come before any other uv. It changes nothing for another environment.
_LAUNCHER = """\
env[b"PATH"]=b":".join([launchers,*(entry for entry in env[b"PATH"].split(b":") if entry!=launchers)])
"""
# This reaches child processes only: the loader has read the variables already.
_DROPS = """\
for pair in drops.split(b"\\0")[:-1]:
 name,_,value=pair.partition(b"=")
 if value in (now:=env.get(name,b"").split(b":")):env[name]=b":".join(entry for entry in now if entry!=value)
"""
_MASK = """\
if not any(name in env for name in masks) and env.get(mask) in (None,env.get(own)):
 seen=[]
 while os.path.isdir(node:=nodes+"/%d"%len(seen)):
  try:
   with open(node+"/properties","rb") as file:words=file.read().split()
   seen.append(dict(zip(words[::2],words[1::2])).get(b"gfx_target_version",b"0") if words else b"?")
  except OSError:seen.append(b"?")
 for name in mask,own:
  if tuple(seen)==order:env[name]=devices
  else:env.pop(name,0)
"""


# The loader has read its path already, so what a module opens by name is loaded just before that module.
_PRELOADS = """\
class Preloader:
 def find_spec(name,*_):
  for path in preloads.pop(name,()):
   try:__import__("ctypes").CDLL(path)
   except OSError:pass
sys.meta_path.insert(0,Preloader)
"""

# The guard's script is compiled only for an installer, and learns from its __name__ which one that is.
# Under -m, sys.argv does not name the module yet, and a Python before 3.10 has no sys.orig_argv.
_GUARD = """\
words=getattr(sys,"argv",0) or [""]
name=os.path.basename(words[0]).rstrip("0123456789.")
if name=="-m":
 try:name=sys.orig_argv[-len(words)]
 except AttributeError:
  try:
   with open("/proc/self/cmdline","rb") as file:name=os.fsdecode(file.read().split(b"\\0")[-len(words)-1])
  except (OSError,IndexError):pass
 except IndexError:pass
 if name[:1]=="-":name=name.partition("m")[2]
elif name=="uv":name=""
if name in ("pip","pip.pyz","__pip-runner__.py","uv") and os.path.exists(script):
 if not os.environ.get(off) or os.environb.get(active)==prefix:
  with open(script,"rb") as file:exec(file.read(),{"__name__":name,"__file__":os.fsdecode(script)})
"""


def hook_text(activation: Activation) -> str:
    """One line for a Python that was started without activation, and one for every Python."""
    prefix = os.fsencode(activation.prefix)
    # A copy of the environment, or a venv that inherits its packages, is another environment.
    elsewhere = f"not(os.path.exists({prefix!r}) and os.path.samefile(sys.prefix,{prefix!r}))"
    if activation.kind == "system":
        elsewhere = "sys.prefix!=sys.base_prefix"
    return (
        f"# Written by gpuenv. Set {OFF_SWITCH}=1 to leave the variables alone.\n"
        f"import os,sys; os.environ.get({OFF_SWITCH!r}) or "
        f"os.environb.get({ACTIVE.encode()!r})=={prefix!r} or {elsewhere} "
        f"or exec({_without_activation(activation)!a},{{'os':os,'env':os.environb}})\n"
        f"import os,sys; {elsewhere} or exec({_in_every_process(activation)!a},{{'os':os,'sys':sys}})\n"
    )


def _without_activation(activation: Activation) -> str:
    data: dict[str, object] = {
        "active": ACTIVE.encode(),
        "values": _pairs(
            [*activation.values.items(), *dict.fromkeys(activation.clears, "").items(), *_each(activation.lists())]
        ),
        "stale": b"\0" + _pairs(_each(activation.stale)),
        "lists": tuple(name.encode() for name in activation.lists()),
        "spaced": tuple(name.encode() for name in activation.spaced),
    }
    code = _START
    if activation.kind == "conda":
        code += _CONDAS
        data |= {"conda_state": os.fsencode(f"{activation.prefix}/{CONDA_STATE}"), "unset": CONDA_UNSET}
        data["tables"] = CONDA_TABLES
    code += _VARIABLES
    if activation.guarded:
        code += _LAUNCHER
        data["launchers"] = os.fsencode(activation.folders()[0])
    if activation.drops:
        code += _DROPS
        data["drops"] = _pairs(_each(activation.drops))
    if mask := activation.mask:
        code += _MASK
        data |= {
            "masks": tuple(name.encode() for name in OTHER_MASKS),
            "mask": MASK.encode(),
            "own": OWN_MASK.encode(),
            "nodes": KFD_NODES,
            "order": tuple(target.encode() for target in mask.node_order),
            "devices": mask.value.encode(),
        }
    return _assignments(data) + code


def _in_every_process(activation: Activation) -> str:
    """What is needed with and without activation."""
    code = ""
    if activation.guarded:
        data = {
            "script": os.fsencode(f"{activation.prefix}/{OWN_FOLDER}/{GUARD_SCRIPT}"),
            "prefix": os.fsencode(activation.prefix),
            "active": ACTIVE.encode(),
            "off": OFF_SWITCH,
        }
        code += _assignments(data) + _GUARD
    if activation.preloads:
        code += _assignments({"preloads": activation.preloads}) + _PRELOADS
    return code


def _assignments(data: Mapping[str, object]) -> str:
    return "".join(f"{name}={value!a}\n" for name, value in data.items())


def _each(lists: Mapping[str, Iterable[str]]) -> list[tuple[str, str]]:
    return [(name, entry) for name, entries in lists.items() for entry in entries]


def _pairs(pairs: Iterable[tuple[str, str]]) -> bytes:
    """One string, because each further token would add to the time that compiling takes."""
    return b"".join(name.encode() + b"=" + os.fsencode(value) + b"\0" for name, value in pairs)
