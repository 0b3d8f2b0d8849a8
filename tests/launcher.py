"""Run the real command line on a simulated machine: launcher.py ROOT ARGUMENT..."""

import errno
import os
import signal
import sys

import gpuenv.host.system
from gpuenv.cli.main import main
from gpuenv.journal import log
from support.machines import SimulatedSystem


def break_at(count, how):
    """Die, be interrupted or run out of space just before the count-th journal entry or step."""
    left = [count]

    def guarded(function):
        def call(*arguments):
            left[0] -= 1
            if left[0] == 0:
                if how == "ENOSPC":
                    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
                os.kill(os.getpid(), getattr(signal, how))
            return function(*arguments)

        return call

    for name in ("append", "perform", "_reverse"):
        setattr(log, name, guarded(getattr(log, name)))


def launch():
    # A suite that runs as a background job inherits an ignored SIGINT; a user's terminal does not.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    if fault := os.environ.get("GPUENV_TEST_BREAK"):
        break_at(int(fault.split()[0]), fault.split()[1])
    return main(sys.argv[2:])


# This comes before the commands are imported, since they take the name for their own.
gpuenv.host.system.System = lambda environ=os.environ: SimulatedSystem(environ, sys.argv[1])
if __name__ == "__main__":
    sys.exit(launch())
