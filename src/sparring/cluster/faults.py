"""Lost processes and servers, and how often they are replaced."""

from collections.abc import Callable

from sparring.errors import Lost, SparringError


class ServerLost(Lost):
    """vLLM did not answer, or no longer has the weights that it was given."""


class RetryBudget:
    """Counts and reports lost processes and servers, and allows `retries` of them in a row."""

    def __init__(self, retries: int, report: Callable[[str], None]) -> None:
        self._retries, self._report = retries, report
        self._losses = 0

    def spend(self, loss: str, remedy: str) -> None:
        """Count a loss, and raise if it is one too many."""
        self._losses += 1
        if self._losses > self._retries:
            self._report(f"{loss}. Giving up.")
            raise SparringError(
                f"{loss}, and 'cluster.retries' ({self._retries}) are used up. "
                "Mend the cause, then continue with --resume."
            )
        self._report(f"{loss}. {remedy} (retry {self._losses} of {self._retries}).")

    def reset(self) -> None:
        """Start counting again, since the run has got further."""
        self._losses = 0
