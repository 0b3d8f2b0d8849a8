"""How long-running work reports what it is doing."""

ALL_WHEELS = "all wheels"
"""The name of the transfer that sums up the others."""


class Progress:
    """Says nothing. The command line supplies subclasses that draw."""

    def step(self, text: str) -> None:
        """A new piece of work begins."""

    def transfer(self, name: str, done: int, total: int | None) -> None:
        """`done` of `total` bytes of the download `name` have arrived."""

    def count(self, name: str, done: int, total: int) -> None:
        """`done` of this step's `total` pieces, called `name`, are finished."""

    def output(self, line: str) -> None:
        """The user's own program has printed a line."""


SILENT = Progress()
