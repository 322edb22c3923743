"""The Hugging Face Hub: fetching and loading from it, trying again, and what its failures tell the user.

Its client takes a while to import, so that waits until a function here needs it.
"""

import contextlib
import errno
import fnmatch
import json
import math
import re
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import unquote

from hfspeech.errors import HfspeechError, ManifestError, RunError, first_line, import_extra, warn
from hfspeech.files import expanded
from hfspeech.progress import tell

if TYPE_CHECKING:
    import tenacity

DATASETS = "hf://datasets/"
PARQUET_COPY = "refs/convert/parquet"  # the revision in which the Hub keeps a dataset as Parquet
WILDCARD = re.compile(r"[*?\[]")
LOG_IN = "Run `hf auth login` with a token that may write (https://huggingface.co/settings/tokens), or set HF_TOKEN."

_ATTEMPTS = 6
_LONGEST_WAIT = 300  # seconds; the Hub counts requests in windows of five minutes
_OUT_OF_ROOM = re.compile("quota|storage|limit", re.IGNORECASE)
_NO_DATA = re.compile(r"doesn't contain any data files|No \(supported\) data files|Couldn't find any data file")


def is_dataset(source: object) -> bool:
    return isinstance(source, str) and source.startswith(DATASETS)


class Address(NamedTuple):
    """`hf://datasets/OWNER/NAME[/PATH][@REVISION]`, or as the Hub writes it, `OWNER/NAME@REVISION/PATH`."""

    repo: str
    revision: str | None
    path: str  # a config, a folder, a file or a pattern

    @classmethod
    def parse(cls, address: str) -> "Address":
        name, _, revision = address.removeprefix(DATASETS).strip("/").partition("@")
        owner, dataset, path = [*name.split("/", 2), "", ""][:3]
        if not path and (found := re.fullmatch(r"(refs/\w+/\w+|(?!refs/)[^/]+)/(.+)", revision)):
            revision, path = found.groups()
        revision = PARQUET_COPY if revision == "~parquet" else unquote(revision)
        return cls(f"{owner}/{dataset}".rstrip("/"), revision or None, path)

    @property
    def name(self) -> str:
        """Fit to go before ids: `amphion/Emilia/DE/*.tar` is `Emilia-DE`."""
        parts = [self.repo.partition("/")[2], *self.path.split("/")]
        return "-".join(part for part in parts if part and not WILDCARD.search(part))


@contextlib.contextmanager
def loading(role: str, name: str, example: str) -> Iterator[None]:
    """Any failure to load the model, tokenizer or the like called `name` becomes an error with a remedy."""
    try:
        yield
    except HfspeechError:
        raise
    except Exception as error:  # transformers, torch, the Hub's client and its HTTP library each have their own kinds
        remedy = f"Give its folder, or its name on the Hub, such as {example}"
        raise HfspeechError(_cannot_load(role, name, name, error, remedy)) from None


@contextlib.contextmanager
def reading_dataset(address: str) -> Iterator[None]:
    """The same for `hf://datasets/OWNER/NAME`."""
    try:
        yield
    except HfspeechError:
        raise
    except Exception as error:
        if isinstance(error, OSError) and error.errno == errno.ENOSPC:
            raise
        raise _failed_reading(address, error) from None


def _failed_reading(address: str, error: Exception) -> HfspeechError:
    repo = Address.parse(address).repo
    if "scripts are no longer supported" in str(error):
        return ManifestError(
            f"{repo} needs a loading script, and scripts are never run. If it holds Parquet files or WebDataset tars, "
            f"name their folder, as in {DATASETS}{repo}/FOLDER. The Hub may also have a Parquet copy, "
            f"{DATASETS}{repo}@~parquet, but that stops at 5 GB of each split."
        )
    if _NO_DATA.search(str(error)):
        moved = " Common Voice is now at Mozilla Data Collective." if "/common_voice" in repo else ""
        return ManifestError(
            f"{repo} is on the Hub, but has no data files that can be read. Its owner may have taken them down: see "
            f"its page.{moved} If you can download it elsewhere, name its folder."
        )
    if _is_passing(error) or _seconds_asked(error):
        return RunError(
            f"The Hub stopped answering for {repo}: {_as_sentence([*_causes(error)][-1])} Check the connection, and "
            "run the same command again. `prepare` keeps the files that it has fetched."
        )
    if re.match("BuilderConfig .* not found|Config name is missing", str(error)):
        return ManifestError(f"{address} names no config or folder. {error} Write {DATASETS}{repo}/CONFIG.")
    return ManifestError(_cannot_load("dataset", address, repo, error, f"Write {DATASETS}OWNER/NAME[/CONFIG]"))


def _cannot_load(role: str, name: str, repo: str, error: Exception, remedy: str) -> str:
    said = " ".join(f"{type(each).__name__} {first_line(each)}" for each in _causes(error))
    if "gated" in said.lower().replace(repo.lower(), ""):
        return (
            f"{repo} is a gated {role}. Accept its terms on its page on the Hub, then run `hf auth login` as that user."
        )
    cause = str(error) if role == "dataset" else _as_sentence(error)  # datasets lists the configs in a later line
    return f"Cannot load the {role} {name!r}: {cause} {remedy}; if it is private, run `hf auth login`."


def _as_sentence(error: BaseException) -> str:
    return first_line(error).rstrip(".") + "."


def fetch_files(name: str, patterns: Sequence[str], repo_type: str = "model", **options: Any) -> Path | None:
    """The folder `name`, or else one with the repo's files that match. None if it has none. For use in `loading`.

    Not by snapshot_download alone: it needs the repo's tree, which some mirrors do not list, and then gives
    whichever files are cached without a word. A vocabulary that was not fetched would pass for none.
    """
    if expanded(name).is_dir():
        return expanded(name)
    from huggingface_hub import HfApi, hf_hub_download, try_to_load_from_cache

    if options.get("local_files_only"):
        return _cached(name, patterns, repo_type, options)
    try:
        api = HfApi(options.get("endpoint"), options.get("token"))
        info: Any = api.repo_info(name, repo_type=repo_type, revision=options.get("revision"))
    except Exception as error:
        return _cached_instead(name, patterns, repo_type, options, error)
    listed = [file.rfilename for file in info.siblings or () if "/" not in file.rfilename]
    files = [file for file in listed if any(fnmatch.fnmatchcase(file, pattern) for pattern in patterns)]
    if not files:
        return None
    # A file that is asked for by its commit costs no request once it is cached. One is asked for by the branch if the
    # cache does not know where that is now, or it could not be found offline.
    first = try_to_load_from_cache(name, files[0], options.get("cache_dir"), options.get("revision"), repo_type)
    if not (isinstance(first, str) and Path(first).parent.name == info.sha):
        hf_hub_download(name, files[0], repo_type=repo_type, **options)
    paths = [hf_hub_download(name, file, repo_type=repo_type, **options | {"revision": info.sha}) for file in files]
    return Path(paths[0]).parent


def _cached(name: str, patterns: Sequence[str], repo_type: str, options: dict[str, Any]) -> Path:
    from huggingface_hub import snapshot_download

    options = options | {"local_files_only": True}
    return Path(str(snapshot_download(name, repo_type=repo_type, allow_patterns=list(patterns), **options)))


def _cached_instead(
    name: str, patterns: Sequence[str], repo_type: str, options: dict[str, Any], hub_error: Exception
) -> Path:
    from huggingface_hub.errors import OfflineModeIsEnabled

    try:
        folder = _cached(name, patterns, repo_type, options)
    except (OSError, ValueError):
        raise hub_error from None
    if not isinstance(hub_error, OfflineModeIsEnabled):
        warn(
            f"Cannot reach {name} on the Hub ({first_line(hub_error)}), so its cached files are used, which may "
            "lack its vocabulary. Check the options chosen for it, or give its folder."
        )
    return folder


def pretrained(kind: Any, name: str | Path, **options: Any) -> Any:
    """A transformers object of that class. Code from its repo is never run."""
    return kind.from_pretrained(name, trust_remote_code=False, **options)


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """Without the notes and bars of transformers, which would break up our own."""
    from transformers.utils import logging

    verbosity = logging.get_verbosity()
    logging.set_verbosity_error()
    previous_hook = logging.set_tqdm_hook(lambda make, args, options: make(*args, **options | {"disable": True}))
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        logging.set_tqdm_hook(previous_hook)


def choose_device(name: str | None) -> str:
    """Where a model runs: on the device of that name or, for None, on a GPU if there is one."""
    torch = import_extra("torch", "segment", "Running a model")
    if name is None:
        return str(torch.accelerator.current_accelerator(check_available=True) or "cpu")
    try:
        torch.zeros(1, device=name).cpu()
    except (RuntimeError, AssertionError, ImportError) as error:  # torch asserts that it was built with CUDA
        raise HfspeechError(f"Cannot use --device {name}: {_as_sentence(error)} Try cpu.") from None
    return name


@contextlib.contextmanager
def pushing(repo_id: str) -> Iterator[None]:
    try:
        yield
    except (OSError, RuntimeError, ValueError, http_library().HTTPError) as error:
        raise _failed_push(error, repo_id) from None


def retried(function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    """Call it until it succeeds, or fails for a cause that will not pass."""
    import tenacity

    back_off = tenacity.wait_exponential(max=60)
    return tenacity.Retrying(
        retry=tenacity.retry_if_exception(_is_passing),
        wait=lambda state: _asked_of(state) or back_off(state),
        before_sleep=_tell_of_wait,
        stop=tenacity.stop_after_attempt(_ATTEMPTS),
        reraise=True,
    )(function, *arguments, **options)


def http_library() -> ModuleType:
    """Whichever the Hub's client uses."""
    try:
        from huggingface_hub.utils import httpx
    except ImportError:  # an older huggingface_hub
        import httpx  # type: ignore[no-redef]
    return httpx


def _asked_of(state: "tenacity.RetryCallState") -> int:
    return _seconds_asked(state.outcome.exception() if state.outcome else None)


def _tell_of_wait(state: "tenacity.RetryCallState") -> None:
    if seconds := _asked_of(state):
        tell(f"The Hub has had too many requests, and asks for a pause. Waiting {seconds} s.")


def _seconds_asked(error: BaseException | None) -> int:
    """How long the Hub wants us to wait after a 429. 0 if it does not say."""
    from email.utils import parsedate_to_datetime

    waits = [0.0]
    for headers in (cause.response.headers for cause in _http_errors(error) if cause.response.status_code == 429):
        # It lists every limit, with the requests that remain and the seconds until it starts anew.
        waits += map(int, re.findall(r"\br=0\s*;\s*t=(\d+)", headers.get("RateLimit", "")))
        after = headers.get("Retry-After", "").strip()
        with contextlib.suppress(ValueError):
            waits.append(int(after) if after.isdigit() else parsedate_to_datetime(after).timestamp() - time.time())
    return math.ceil(max(waits))


def _failed_push(error: BaseException, repo_id: str) -> HfspeechError:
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


def _http_errors(error: BaseException | None) -> list[Any]:
    from huggingface_hub.errors import HfHubHTTPError

    return [cause for cause in _causes(error) if isinstance(cause, HfHubHTTPError | http_library().HTTPStatusError)]


def _is_error_page(error: BaseException) -> bool:
    """The client parses some answers as JSON before it looks at their status, and a gateway's 502 is HTML."""
    return isinstance(error, json.JSONDecodeError)


def _is_passing(error: BaseException) -> bool:
    if _seconds_asked(error) > _LONGEST_WAIT:
        return False
    dropped = any(isinstance(cause, http_library().TransportError | ConnectionError) for cause in _causes(error))
    statuses = [cause.response.status_code for cause in _http_errors(error)]
    return dropped or _is_error_page(error) or any(status in (408, 429) or status >= 500 for status in statuses)
