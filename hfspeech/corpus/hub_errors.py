"""Which of the Hub's failures are worth another try, and how the rest are put to the user."""

import contextlib
import json
import math
import re
import time
from collections.abc import Iterator
from email.utils import parsedate_to_datetime

import tenacity
from huggingface_hub.errors import HfHubHTTPError

from hfspeech.errors import HfspeechError, RunError
from hfspeech.progress import tell

try:
    from huggingface_hub.utils import httpx  # whichever HTTP library it uses
except ImportError:  # an older huggingface_hub
    import httpx  # type: ignore[no-redef]

FAILURES = (OSError, RuntimeError, ValueError, httpx.HTTPError)
LOG_IN = "Run `hf auth login` with a token that may write (https://huggingface.co/settings/tokens), or set HF_TOKEN."

_ATTEMPTS = 6
_LONGEST_WAIT = 300  # seconds; the Hub counts requests in windows of five minutes
_BACK_OFF = tenacity.wait_exponential(max=60)
_OUT_OF_ROOM = re.compile("quota|storage|limit", re.IGNORECASE)


def retrier() -> tenacity.Retrying:
    """`retrier()(function, *arguments)` calls it until it succeeds, or fails for a cause that will not pass."""
    return tenacity.Retrying(
        retry=tenacity.retry_if_exception(_is_passing),
        wait=lambda state: _asked_of(state) or _BACK_OFF(state),
        before_sleep=_tell_of_wait,
        stop=tenacity.stop_after_attempt(_ATTEMPTS),
        reraise=True,
    )


def _asked_of(state: tenacity.RetryCallState) -> int:
    return _seconds_asked(state.outcome.exception() if state.outcome else None)


def _tell_of_wait(state: tenacity.RetryCallState) -> None:
    if seconds := _asked_of(state):
        tell(f"The Hub has had too many requests, and asks for a pause. Waiting {seconds} s.")


def _seconds_asked(error: BaseException | None) -> int:
    """How long the Hub wants us to wait after a 429. 0 if it does not say."""
    waits = [0.0]
    for headers in (cause.response.headers for cause in _http_errors(error) if cause.response.status_code == 429):
        # It lists every limit, with the requests that remain and the seconds until it starts anew.
        waits += map(int, re.findall(r"\br=0\s*;\s*t=(\d+)", headers.get("RateLimit", "")))
        after = headers.get("Retry-After", "").strip()
        with contextlib.suppress(ValueError):
            waits.append(int(after) if after.isdigit() else parsedate_to_datetime(after).timestamp() - time.time())
    return math.ceil(max(waits))


def explain(error: BaseException, repo_id: str) -> HfspeechError:
    if (seconds := _seconds_asked(error)) > _LONGEST_WAIT:
        return RunError(
            f"The Hub has had too many requests, and asks for a pause of {math.ceil(seconds / 60)} minutes. "
            "Run the push again after that: only what is missing will be sent."
        )
    for refusal in _http_errors(error):
        if refusal.response.status_code in (401, 403):
            words = " ".join((getattr(refusal, "server_message", None) or refusal.response.reason_phrase).split())
            if _OUT_OF_ROOM.search(words):
                remedy = "Make room, and run it again: only what is missing will be sent."
            else:
                remedy = f"Check the owner's name. {LOG_IN}"
            return HfspeechError(f'The Hub refused the push to {repo_id}: "{words}". {remedy}')
    cause = "the Hub answered with an error page." if _is_error_page(error) else " ".join(str(error).split())
    return RunError(f"The push failed: {cause} Run it again: only what is missing will be sent.")


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__


def _http_errors(error: BaseException | None) -> list[HfHubHTTPError | httpx.HTTPStatusError]:
    return [cause for cause in _causes(error) if isinstance(cause, HfHubHTTPError | httpx.HTTPStatusError)]


def _is_error_page(error: BaseException) -> bool:
    """The client parses some answers as JSON before it looks at their status, and a gateway's 502 is HTML."""
    return isinstance(error, json.JSONDecodeError)


def _is_passing(error: BaseException) -> bool:
    if _seconds_asked(error) > _LONGEST_WAIT:
        return False
    dropped = any(isinstance(cause, httpx.TransportError | ConnectionError) for cause in _causes(error))
    statuses = [cause.response.status_code for cause in _http_errors(error)]
    return dropped or _is_error_page(error) or any(status in (408, 429) or status >= 500 for status in statuses)
