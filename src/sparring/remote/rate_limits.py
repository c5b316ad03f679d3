"""An HTTP client that waits out rate limits."""

import time
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any

import httpx2
import tenacity

RATE_LIMIT_SECONDS = 300.0
_BACKOFF = tenacity.wait_exponential(0.5, max=60) + tenacity.wait_random(0, 0.5)


class RateLimitedClient(httpx2.AsyncClient):
    """Retries after a 429, until a further wait would take it past `max_seconds`."""

    def __init__(self, max_seconds: float, **options: Any) -> None:
        super().__init__(**options)
        self._max_seconds = max_seconds

    async def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        retrying = tenacity.AsyncRetrying(
            retry=tenacity.retry_if_result(_is_rate_limit),
            wait=lambda state: max(_BACKOFF(state), _retry_after(_last(state))),
            stop=tenacity.stop_before_delay(self._max_seconds),
            retry_error_callback=_last,
        )
        response: httpx2.Response = await retrying(self._send_once, request, options)
        return response

    async def _send_once(self, request: httpx2.Request, options: dict[str, Any]) -> httpx2.Response:
        response = await super().send(request, **options)
        if response.status_code == 429:
            await response.aread()  # which frees the connection
            response.headers["x-should-retry"] = "false"  # or the `openai` client would wait anew
        return response


def _is_rate_limit(response: httpx2.Response) -> bool:
    """Whether waiting can help. OpenAI answers 429 for an empty account too."""
    return response.status_code == 429 and b"insufficient_quota" not in response.content


def _last(state: tenacity.RetryCallState) -> Any:
    return state.outcome.result() if state.outcome else None


def _retry_after(response: httpx2.Response) -> float:
    """The seconds that the Retry-After header asks for, as a number or as a date."""
    given = response.headers.get("retry-after", "")
    with suppress(ValueError):
        return float(given)
    with suppress(ValueError):
        return parsedate_to_datetime(given).timestamp() - time.time()
    return 0.0
