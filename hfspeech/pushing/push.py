"""`hfspeech push`: a dataset repo, and a model repo of the same name, as AutoTokenizer reads only those."""

import tempfile
from collections.abc import Collection, Mapping, Sequence
from http import HTTPStatus
from pathlib import Path

import yaml
from huggingface_hub import HfApi, RepoCard, get_token
from huggingface_hub.errors import HFValidationError
from huggingface_hub.utils import get_session, hf_raise_for_status, validate_repo_id

from hfspeech import hub
from hfspeech.errors import HfspeechError, warn
from hfspeech.files import PathLike
from hfspeech.progress import count
from hfspeech.pushing import remote
from hfspeech.pushing.remote import Changes, Content, Journal, Outgoing, Repo, outgoing
from hfspeech.stored import card
from hfspeech.stored.card_edits import FORMER_LOCAL_NAME, LOCAL_NAME
from hfspeech.stored.corpus import CARD, JOURNAL, OTHER_FILES, PROCESSOR_FILES, SUMMARY, StoredCorpus, Summary, builds

_NAMES_SHOWN = 8
_SHARDS_A_COMMIT = 75  # with the small files, that stays under the hundred which the Hub advises


def push(corpus: PathLike, repo_id: str, *, public: bool = False, token: str | None = None, force: bool = False) -> str:
    """Upload a corpus to a dataset repo, and its tokenizer and processor to a model repo of the same name.

    Only what changed is sent, and what an earlier push left stale is removed. Of the rows that were left out, only
    their counts are sent.

    Args:
        corpus: A folder that `prepare` finished.
        repo_id: `OWNER/NAME`.
        public: Create the repos public, and allow a push to ones that are public. A private repo stays private.
        token: A token that may write. By default, the one from `hf auth login` or `HF_TOKEN`.
        force: Go on even if that undoes a later push or an edit of the card, changes a file which hfspeech did not
            put there, or changes a tokenizer that has a model's weights beside it. Otherwise this raises
            `HfspeechError` before anything is uploaded.

    Returns:
        The repos' full name: `push("corpus", "me/corpus")` gives `"me/corpus"`.
    """
    stored = StoredCorpus.open(corpus)
    try:
        validate_repo_id(repo_id)
    except HFValidationError:
        raise HfspeechError(f"{repo_id!r} is not a repo's name. Write OWNER/NAME.") from None
    if not (token or get_token()):
        raise HfspeechError(f"No Hugging Face token was found. {hub.LOG_IN}")
    api = HfApi(token=token)
    with hub.pushing(repo_id), tempfile.TemporaryDirectory() as scratch:
        corpus_to_send = outgoing(stored, Path(scratch))
        if "/" not in repo_id:  # the Hub supplies the owner
            made = hub.retried(api.create_repo, repo_id, repo_type="dataset", private=not public, exist_ok=True)
            repo_id = made.repo_id
        _push(api, stored, corpus_to_send, repo_id, public=public, force=force)
    return repo_id


def _push(api: HfApi, stored: StoredCorpus, corpus: Outgoing, repo_id: str, *, public: bool, force: bool) -> None:
    folder = stored.folder
    dataset_card = corpus.card.replace(FORMER_LOCAL_NAME, LOCAL_NAME).replace(LOCAL_NAME, f'name = "{repo_id}"')
    hub.retried(_validate, api, dataset_card, folder)
    dataset, model = Repo(api, repo_id, "dataset"), Repo(api, repo_id, "model")
    for repo in (dataset, model):
        _refuse_publishing(repo, public)

    there, journal = dataset.summary(), dataset.journal()
    ours = dataset.files.keys() & {*(there["files"] if there else ()), *journal.files}
    files = corpus.files(remote.sealed(dataset_card), _lineage(corpus.summary, there))
    changes = dataset.changes(files, stale=ours)

    processor = {
        name: content for name, content in corpus.others.items() if "/" not in name and name not in OTHER_FILES
    }
    copies = [(name, dataset.files[name].blob_id) for name in ours - {*OTHER_FILES, CARD, SUMMARY} if "/" not in name]
    journal.processor = model.holding([*copies, *journal.processor.items()])
    # Another tokenizer's files would be loaded together with ours.
    processor_changes = model.changes(processor, stale=[*PROCESSOR_FILES, *journal.processor])

    loses_shards = any(name in ours and name.endswith(".parquet") for name in changes.losses)
    if not force:
        if there:
            _refuse_undoing(repo_id, there, corpus.summary, loses_shards)
        _refuse_losing_edits(dataset, there, dataset_card, corpus.summary, folder)
        _refuse_losses(dataset, changes.losses, {*ours, CARD})
        _refuse_retokenizing(model, processor_changes)
        _refuse_losses(model, processor_changes.losses, journal.processor)
    _warn_of_other_shards(dataset, files, ours)

    # Both are created first, so that a missing right shows before the long upload.
    for repo in (dataset, model):
        repo.create(public=public)
        _refuse_publishing(repo, public)
        if public and not repo.is_public:
            warn(f"The {repo.type} repo {repo_id} exists and stays private.")
    remote.remember_card(folder, dataset_card, corpus.summary)
    for_model = {name: processor[name] for name in processor_changes.uploads}
    model_card = remote.model_card(model, card.processor_card(stored.summary, stored.settings, repo_id))
    if model_card and model_card != model.card:
        for_model[CARD] = model_card.encode()

    # The journal is kept until the model repo's old files, which only it can vouch for by then, have been replaced.
    keeps_journal = bool(processor_changes.losses)
    _send(dataset, files, changes, journal, there, keeps_journal=keeps_journal)
    if loses_shards or ("rejects.jsonl" in changes.removed and dataset.files["rejects.jsonl"].size):
        warn(
            f"The history of {repo_id} still has the rows and lists that this push removed or replaced. To erase "
            f'it for good, run huggingface_hub.super_squash_history("{repo_id}", repo_type="dataset").'
        )
    if for_model or processor_changes.removed:
        model.commit(for_model, processor_changes.removed)
    if keeps_journal:
        dataset.commit({}, [JOURNAL])


def _send(
    dataset: Repo,
    files: Mapping[str, Content],
    changes: Changes,
    journal: Journal,
    there: Summary | None,
    *,
    keeps_journal: bool,
) -> None:
    """In one commit if the shards are few. Otherwise the small files go with the last, which removes what is stale."""
    shards, has_journal = sorted(name for name in changes.uploads if "/" in name), JOURNAL in dataset.files
    while len(shards) > _SHARDS_A_COMMIT:
        batch, shards = shards[:_SHARDS_A_COMMIT], shards[_SHARDS_A_COMMIT:]
        journal.files = sorted({*journal.files, *batch})
        if there and not set(batch).isdisjoint(there["files"]):
            journal.breaks = there["build"]
        dataset.commit({name: files[name] for name in batch} | {JOURNAL: journal.content()})
        has_journal = True
    last = {name: files[name] for name in (*shards, *(name for name in changes.uploads if "/" not in name))}
    removed = list(changes.removed)
    if keeps_journal:
        last[JOURNAL] = Journal(processor=journal.processor).content()
    elif has_journal:
        removed.append(JOURNAL)
    if last or removed:
        dataset.commit(last, removed)


def _lineage(summary: Summary, there: Summary | None) -> list[str]:
    """With the builds that the repo has held, so that a copy of any of them is later known to be out of date."""
    ours = builds(summary)
    if there is None:
        return ours[:-1]
    since = ours[len(ours) - ours[::-1].index(there["build"]) :] if there["build"] in ours else ours
    return [*builds(there), *since][:-1]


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


def _refuse_publishing(repo: Repo, public: bool) -> None:
    if repo.is_public and not public:
        raise HfspeechError(
            f"The {repo.type} repo {repo.id} is public. Nothing was uploaded. Pass --public to publish the corpus "
            "there, or make the repo private in its settings, or choose another name."
        )


def _refuse_undoing(repo_id: str, there: Summary, summary: Summary, loses_shards: bool) -> None:
    """A corpus may replace one that it was made from, or an unrelated one whose appends and exclusions it has."""
    theirs, ours, build = builds(there), builds(summary), there["build"]
    # Counted, since a build comes round again when the rows that were appended to it are taken out.
    if build == summary["build"] or ours.count(build) >= theirs.count(build):
        return
    if not set(ours).isdisjoint(theirs):
        cause = "has changed since this copy was made, so the push could remove new rows or bring back excluded ones"
    elif loses_shards and there.get("appended"):
        cause = f"holds {count(there['appended'], 'appended row')}, which this corpus, not made from it, could lose"
    elif _excluded(there) > _excluded(summary):
        cause = (
            f"leaves out {count(_excluded(there), 'row')} by --exclude, and this corpus fewer, so they could come back"
        )
    elif _corrected(there) > _corrected(summary):
        cause = (
            f"has {count(_corrected(there), 'row')} corrected or dropped, and this corpus fewer, so that may be undone"
        )
    else:
        return
    raise HfspeechError(
        f"The corpus in {repo_id} {cause}. Nothing was uploaded. Run `hf download {repo_id} --repo-type dataset "
        "--local-dir NEW`, append your inputs to NEW and push that; or pass --force to replace the repo's corpus."
    )


def _corrected(summary: Summary) -> int:
    return sum(split.get("corrected", 0) + split["reasons"].get("dropped", 0) for split in summary["splits"].values())


def _excluded(summary: Summary) -> int:
    return sum(split["reasons"].get("excluded", 0) for split in summary["splits"].values())


def _refuse_losing_edits(dataset: Repo, there: Summary | None, text: str, summary: Summary, folder: Path) -> None:
    if lost := remote.lost_edits(dataset, there, text, folder):
        # The card of another build would bring that build's figures and list of files with it.
        fits = there is not None and there.get("card") == summary["card"]
        raise HfspeechError(
            f"The push would undo edits of the {CARD} in {dataset.id}: {_some([f'{line!r:.80}' for line in lost])}. "
            f"Nothing was uploaded. Make the same edits in {folder / CARD}"
            f"{', or download the card and copy it over that file' if fits else ''}; or pass --force."
        )


def _refuse_losses(repo: Repo, losses: Sequence[str], ours: Collection[str]) -> None:
    if theirs := [name for name in losses if name not in ours]:
        raise HfspeechError(
            f"The push would replace or remove what hfspeech did not put in the {repo.type} repo {repo.id}: "
            f"{_some(theirs)}. Nothing was uploaded. Choose another name, or pass --force."
        )


def _refuse_retokenizing(model: Repo, changes: Changes) -> None:
    if model.weights() and (names := changes.uploads + changes.removed):
        raise HfspeechError(
            f"The model repo {model.id} holds weights ({_some(model.weights())}), and the push would change the "
            f"tokenizer or processor beside them: {_some(names)}. Nothing was uploaded. "
            "Choose another name, or pass --force."
        )


def _warn_of_other_shards(dataset: Repo, names: Collection[str], ours: Collection[str]) -> None:
    folders = {name.rpartition("/")[0] for name in names if name.endswith(".parquet")}
    others = sorted(dataset.files.keys() - {*ours, *names})
    if loaded := [name for name in others if name.endswith(".parquet") and name.rpartition("/")[0] in folders]:
        warn(f"load_dataset will take these files in {dataset.id}, which are not ours, as rows too: {_some(loaded)}.")


def _some(names: Sequence[str]) -> str:
    more = f" and {len(names) - _NAMES_SHOWN:,} more" if len(names) > _NAMES_SHOWN else ""
    return ", ".join(names[:_NAMES_SHOWN]) + more
