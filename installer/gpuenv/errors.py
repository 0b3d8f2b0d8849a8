"""Errors that users see: each names a cause and a next step."""


class GpuenvError(Exception):
    """A step failed."""

    exit_code = 1

    def __init__(
        self,
        message: str,
        hint: str = "",
        output: str = "",
        *,
        culprits: tuple[str, ...] = (),
        next_command: str | None = None,
    ) -> None:
        super().__init__(message)
        self.message = message
        self.hint = hint
        self.output = output
        """All that the failed program said, for callers that look for a particular cause."""
        self.culprits = culprits
        """The requested packages that cannot be had."""
        self.next_command = next_command
        """A command that was tried in this one's place, and resolves."""

    def __str__(self) -> str:
        return f"{self.message}\n{self.hint}" if self.hint else self.message


class Refusal(GpuenvError):
    """Bad usage, or nothing fits this host."""

    exit_code = 2


class Conflict(Refusal):
    """The packages that were asked for do not go together, or not with this machine."""


class Unfit(GpuenvError):
    """The audit has rejected what a change brought, and the change was reversed."""
