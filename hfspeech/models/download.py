"""Some of a model's files, from the Hub or from what was downloaded before."""

from pathlib import Path

from huggingface_hub import hf_hub_download, model_info, snapshot_download
from huggingface_hub.errors import OfflineModeIsEnabled

from hfspeech.errors import HfspeechError, first_line, warn


def download_files(name: str, wanted: list[str]) -> Path | None:
    """The folder with those of the `wanted` files that the model has, or None if it has none of them.

    Not by snapshot_download alone: it needs the repo's tree, which some mirrors do not list, and then gives
    whichever files are cached without a word. A vocabulary that was not fetched would pass for none.
    """
    try:
        listed = {file.rfilename for file in model_info(name).siblings or ()}
    except Exception as error:  # huggingface_hub and its HTTP library each have their own kinds
        return _cached_folder(name, wanted, error)
    files = [file for file in wanted if file in listed]
    if not files:
        return None
    try:
        folder = Path(hf_hub_download(name, files[0])).parent
        for file in files[1:]:
            hf_hub_download(name, file, revision=folder.name)  # the folder is named after its commit
    except Exception as error:
        raise _not_found(name, error) from None
    return folder


def _cached_folder(name: str, wanted: list[str], hub_error: Exception) -> Path:
    try:
        folder = Path(snapshot_download(name, allow_patterns=wanted, local_files_only=True))
    except (OSError, ValueError):
        raise _not_found(name, hub_error) from None
    if not isinstance(hub_error, OfflineModeIsEnabled):
        warn(
            f"Cannot reach {name} on the Hub ({first_line(hub_error)}), so its cached files are used, which may "
            "lack its vocabulary. Check the options chosen for it, or give its folder."
        )
    return folder


def _not_found(name: str, error: Exception) -> HfspeechError:
    return HfspeechError(
        f"Cannot find the model {name!r} ({first_line(error)}). Give its folder, or its name on the Hub, such as "
        "openai/whisper-small; for a private or gated model, run `hf auth login`."
    )
