"""What can be lost, and how often that is put up with."""

from collections.abc import Callable

from sparring.errors import SparringError


class Lost(SparringError):
    """A process or a server has gone, so its work can be done again."""


class LearnerLost(Lost):
    """The weights since the last checkpoint went with it."""


class ServerLost(Lost):
    """vLLM did not answer, or no longer has the weights that it was given."""


class Patience:
    """Allows so many losses in a row, and reports each."""

    def __init__(self, retries: int, report: Callable[[str], None]) -> None:
        self._retries, self._report = retries, report
        self._losses = 0

    def bear(self, loss: str, remedy: str) -> None:
        """Count a loss, and raise if it is one too many."""
        self._losses += 1
        if self._losses > self._retries:
            self._report(f"{loss}. Giving up.")
            raise SparringError(
                f"{loss}, and 'cluster.retries' ({self._retries}) are used up. "
                "Mend the cause, then continue with --resume."
            )
        self._report(f"{loss}. {remedy} (retry {self._losses} of {self._retries}).")

    def renew(self) -> None:
        """The run has got further."""
        self._losses = 0
