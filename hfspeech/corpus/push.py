"""`hfspeech push`: a dataset repo, and a model repo of the same name, as AutoTokenizer reads only those."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import httpx2
import tenacity
from huggingface_hub import HfApi, get_token
from huggingface_hub.errors import HfHubHTTPError, HFValidationError
from huggingface_hub.utils import validate_repo_id

from hfspeech.corpus import card
from hfspeech.corpus.folder import OTHER_FILES, PROCESSOR_FILES, Summary, finished_summary
from hfspeech.errors import HfspeechError, RunError, warn
from hfspeech.files import PathLike, read_text

_SHARDS = f"data/*/{'[0-9]' * 5}.parquet"
_ATTEMPTS = 6
_LOG_IN = "Run `hf auth login` with a token that may write (https://huggingface.co/settings/tokens), or set HF_TOKEN."


def push(corpus: PathLike, repo_id: str, *, public: bool = False, token: str | None = None) -> str:
    """Upload what changed, remove our stale files, and return the repos' full name. New repos are private."""
    folder, summary = Path(corpus), finished_summary(corpus)
    try:
        validate_repo_id(repo_id)
    except HFValidationError:
        raise HfspeechError(f"{repo_id!r} is not a repo's name. Write OWNER/NAME.") from None
    if not (token or get_token()):
        raise HfspeechError(f"No Hugging Face token was found. {_LOG_IN}")
    retrying = tenacity.Retrying(
        retry=tenacity.retry_if_exception(_is_passing),
        wait=tenacity.wait_exponential(max=60),
        stop=tenacity.stop_after_attempt(_ATTEMPTS),
        reraise=True,
    )
    api = HfApi(token=token)
    try:
        # Both are created first, so that a missing right shows before the long upload.
        for repo_type in ("dataset", "model"):
            repo_id = retrying(_create, api, repo_id, repo_type, public)
        retrying(_upload_dataset, api, folder, summary, repo_id)
        retrying(_upload_processor, api, folder, summary, repo_id)
    except (OSError, RuntimeError, ValueError, httpx2.HTTPError) as error:
        if {401, 403} & set(_statuses(error)):
            raise HfspeechError(f"This token may not write to {repo_id}. Check the owner's name. {_LOG_IN}") from None
        cause = " ".join(str(error).split())
        raise RunError(f"The push failed: {cause} Run it again: only what is missing will be sent.") from None
    return repo_id


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__


def _statuses(error: BaseException) -> Iterator[int]:
    kinds = HfHubHTTPError, httpx2.HTTPStatusError
    return (cause.response.status_code for cause in _causes(error) if isinstance(cause, kinds))


def _is_passing(error: BaseException) -> bool:
    dropped = any(isinstance(cause, httpx2.TransportError | ConnectionError) for cause in _causes(error))
    return dropped or any(status in (408, 429) or status >= 500 for status in _statuses(error))


def _create(api: HfApi, repo_id: str, repo_type: str, public: bool) -> str:
    repo_id = api.create_repo(repo_id, repo_type=repo_type, private=not public, exist_ok=True).repo_id
    if api.repo_info(repo_id, repo_type=repo_type).private is public:
        warn(f"The {repo_type} repo {repo_id} exists and stays {'private' if public else 'public'}.")
    return repo_id


def _upload(api: HfApi, repo_id: str, repo_type: str, folder: Path, files: list[str], stale: list[str]) -> None:
    api.upload_folder(
        repo_id=repo_id,
        repo_type=repo_type,
        folder_path=folder,
        allow_patterns=files,
        delete_patterns=stale or None,
        commit_message="Upload with hfspeech",
    )


def _upload_card(api: HfApi, repo_id: str, repo_type: str, text: str) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "README.md").write_text(text, encoding="utf-8")
        _upload(api, repo_id, repo_type, Path(scratch), ["README.md"], [])


def _upload_dataset(api: HfApi, folder: Path, summary: Summary, repo_id: str) -> None:
    text = read_text(folder / "README.md").replace(card.LOCAL_NAME, f'name = "{repo_id}"')  # keeps the user's edits
    api._validate_yaml(text, repo_type="dataset")  # before the data, not after
    small = [name for name in summary["files"] if "/" not in name and name != "README.md"]
    _upload(api, repo_id, "dataset", folder, [*small, _SHARDS], [*PROCESSOR_FILES, *OTHER_FILES, _SHARDS])
    _upload_card(api, repo_id, "dataset", text)


def _upload_processor(api: HfApi, folder: Path, summary: Summary, repo_id: str) -> None:
    others = {*OTHER_FILES, "README.md", "summary.json"}
    files = [name for name in summary["files"] if "/" not in name and name not in others]
    _upload(api, repo_id, "model", folder, files, list(PROCESSOR_FILES))
    # The repo may have come to hold a trained model, with a card of its own.
    has_card = "README.md" in api.list_repo_files(repo_id)
    if not has_card or card.MARK in read_text(api.hf_hub_download(repo_id, "README.md")):
        _upload_card(api, repo_id, "model", card.processor_card(summary, folder, repo_id))
