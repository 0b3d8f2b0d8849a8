"""What differs between operating systems. No module outside this folder asks which one it runs on."""

import sys

from gpuenv.platform.protocol import Platform

if sys.platform == "win32":
    from gpuenv.platform import windows as _this_one
else:
    from gpuenv.platform import posix as _this_one

PLATFORM: Platform = _this_one
