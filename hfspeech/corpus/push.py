"""`hfspeech push`: a dataset repo, and a model repo of the same name, as AutoTokenizer reads only those."""

import glob
import tempfile
from collections.abc import Collection, Sequence
from http import HTTPStatus
from pathlib import Path

import yaml
from huggingface_hub import HfApi, RepoCard, get_token
from huggingface_hub.errors import HFValidationError
from huggingface_hub.utils import get_session, hf_raise_for_status, validate_repo_id

from hfspeech.corpus import card, hub_errors
from hfspeech.corpus.folder import OTHER_FILES, PROCESSOR_FILES, Summary, finished_summary
from hfspeech.corpus.remote import CARD, SUMMARY, Changes, Repo, sealed
from hfspeech.errors import HfspeechError, warn
from hfspeech.files import PathLike, read_text

_NAMES_SHOWN = 8


def push(corpus: PathLike, repo_id: str, *, public: bool = False, token: str | None = None, force: bool = False) -> str:
    """Upload a corpus to a dataset repo, and its tokenizer and processor to a model repo of the same name.

    Only what changed is sent, and what an earlier push left stale is removed.

    Args:
        corpus: A folder that `prepare` finished.
        repo_id: `OWNER/NAME`.
        public: Create the repos public. Repos that exist stay as they are.
        token: A token that may write. By default, the one from `hf auth login` or `HF_TOKEN`.
        force: Go on even if that changes a file which hfspeech did not put there, or a tokenizer that has a model's
            weights beside it. Otherwise this raises `HfspeechError` before anything is uploaded.

    Returns:
        The repos' full name: `push("corpus", "me/corpus")` gives `"me/corpus"`.
    """
    folder, summary = Path(corpus), finished_summary(corpus)
    try:
        validate_repo_id(repo_id)
    except HFValidationError:
        raise HfspeechError(f"{repo_id!r} is not a repo's name. Write OWNER/NAME.") from None
    if not (token or get_token()):
        raise HfspeechError(f"No Hugging Face token was found. {hub_errors.LOG_IN}")
    api = HfApi(token=token)
    try:
        if "/" not in repo_id:  # the Hub supplies the owner
            repo_id = hub_errors.retrier()(_create, api, repo_id, "dataset", public)
        _push(api, folder, summary, repo_id, public=public, force=force)
    except hub_errors.FAILURES as error:
        raise hub_errors.explain(error, repo_id) from None
    return repo_id


def _push(api: HfApi, folder: Path, summary: Summary, repo_id: str, *, public: bool, force: bool) -> None:
    retrying = hub_errors.retrier()
    dataset_card = sealed(read_text(folder / CARD).replace(card.LOCAL_NAME, f'name = "{repo_id}"'))
    model_card = sealed(card.processor_card(summary, folder, repo_id))
    retrying(_validate, api, dataset_card, folder)

    dataset, model = retrying(Repo, api, repo_id, "dataset"), retrying(Repo, api, repo_id, "model")
    ours = retrying(dataset.listed_files)
    names = [name for name in summary["files"] if name != CARD]
    shard_names, small_names = [name for name in names if "/" in name], [name for name in names if "/" not in name]
    processor_names = [name for name in small_names if name not in (*OTHER_FILES, SUMMARY)]
    shards = dataset.changes(folder, shard_names, stale=[name for name in ours if "/" in name])
    small = dataset.changes(folder, small_names, stale=[name for name in ours if "/" not in name])
    # Another tokenizer's files would be loaded together with ours.
    ours_in_model = model.copies_of(dataset, ours)
    processor = model.changes(folder, processor_names, stale=[*PROCESSOR_FILES, *(ours_in_model - {*OTHER_FILES})])
    if not force:
        lost_card = [] if dataset.may_take_card(dataset_card) else [CARD]
        _refuse_losses(dataset, [*lost_card, *shards.losses, *small.losses], ours)
        _refuse_retokenizing(model, processor)
        _refuse_losses(model, processor.losses, ours_in_model)
    _warn_of_other_shards(dataset, shard_names, ours)

    # Both are created first, so that a missing right shows before the long upload.
    for repo in (dataset, model):
        retrying(_create, api, repo_id, repo.type, public)
    # The dataset repo's small files go last. Until then they say what is ours in both repos, should this be cut off.
    for repo, changes in ((dataset, shards), (model, processor), (dataset, small)):
        if changes.uploads or changes.removed:
            retrying(_upload, repo, folder, changes.uploads, changes.removed)
    retrying(_upload_card, dataset, dataset_card)
    if model.may_take_card(model_card) and not (model.card is None and model.weights()):
        retrying(_upload_card, model, model_card)


def _validate(api: HfApi, text: str, folder: Path) -> None:
    """Not by RepoCard.validate, which in huggingface_hub 1 asks huggingface.co whatever the endpoint is."""
    try:
        body = {"repoType": "dataset", "content": str(RepoCard(text))}
        response = get_session().post(f"{api.endpoint}/api/validate-yaml", json=body, headers={"Accept": "text/plain"})
        if response.status_code == HTTPStatus.BAD_REQUEST:
            raise ValueError(response.text)
    except (ValueError, yaml.YAMLError) as error:
        cause = " ".join(str(error).split())
        raise HfspeechError(f"The Hub does not accept the header of {folder / CARD}: {cause} Correct it.") from None
    hf_raise_for_status(response)


def _refuse_losses(repo: Repo, losses: Sequence[str], ours: Collection[str]) -> None:
    if theirs := [name for name in losses if name not in ours]:
        card_remedy = f" To keep the card, copy it over the corpus's {CARD}." if CARD in theirs else ""
        raise HfspeechError(
            f"The push would replace or remove what hfspeech did not put in the {repo.type} repo {repo.id}: "
            f"{_some(theirs)}. Nothing was uploaded. Choose another name, or pass --force.{card_remedy}"
        )


def _refuse_retokenizing(model: Repo, changes: Changes) -> None:
    if model.weights() and (names := changes.uploads + changes.removed):
        raise HfspeechError(
            f"The model repo {model.id} holds weights ({_some(model.weights())}), and the push would change the "
            f"tokenizer or processor beside them: {_some(names)}. Nothing was uploaded. "
            "Choose another name, or pass --force."
        )


def _warn_of_other_shards(dataset: Repo, shard_names: Collection[str], ours: Collection[str]) -> None:
    folders = {name.rpartition("/")[0] for name in shard_names}
    others = sorted(dataset.files.keys() - {*ours, *shard_names})
    if loaded := [name for name in others if name.endswith(".parquet") and name.rpartition("/")[0] in folders]:
        warn(f"load_dataset will take these files in {dataset.id}, which are not ours, as rows too: {_some(loaded)}.")


def _some(names: Sequence[str]) -> str:
    more = f" and {len(names) - _NAMES_SHOWN:,} more" if len(names) > _NAMES_SHOWN else ""
    return ", ".join(names[:_NAMES_SHOWN]) + more


def _create(api: HfApi, repo_id: str, repo_type: str, public: bool) -> str:
    repo_id = api.create_repo(repo_id, repo_type=repo_type, private=not public, exist_ok=True).repo_id
    if api.repo_info(repo_id, repo_type=repo_type).private is public:
        warn(f"The {repo_type} repo {repo_id} exists and stays {'private' if public else 'public'}.")
    return repo_id


def _upload(repo: Repo, folder: Path, names: Sequence[str], removed: Sequence[str] = ()) -> None:
    repo.api.upload_folder(
        repo_id=repo.id,
        repo_type=repo.type,
        folder_path=folder,
        allow_patterns=[glob.escape(name) for name in names],
        delete_patterns=[glob.escape(name) for name in removed] or None,
        commit_message="Upload with hfspeech",
    )


def _upload_card(repo: Repo, text: str) -> None:
    if text != repo.card:
        with tempfile.TemporaryDirectory() as scratch:
            Path(scratch, CARD).write_bytes(text.encode())
            _upload(repo, Path(scratch), [CARD])
