"""No GPU: no targets, no driver and no compiler."""

from gpuenv.backends.protocol import Backend
from gpuenv.model.vendors import CPU, BackendName


class Cpu(Backend):
    name: BackendName = CPU
