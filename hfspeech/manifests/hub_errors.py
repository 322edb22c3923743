"""What to tell the user when a dataset on the Hub cannot be read."""

import contextlib
from collections.abc import Iterator

from hfspeech.errors import ManifestError

PREFIX = "hf://datasets/"


@contextlib.contextmanager
def explained(address: str) -> Iterator[None]:
    try:
        yield
    except ManifestError:
        raise
    except Exception as error:  # datasets, huggingface_hub and httpx each have their own kinds
        repo = "/".join(address.removeprefix(PREFIX).partition("@")[0].split("/")[:2])
        if "gated" in f"{type(error).__name__} {error}".lower().replace(repo.lower(), ""):
            raise ManifestError(
                f"{repo} is a gated dataset. Accept its terms on its page on the Hub, then run `hf auth login` as "
                "that user."
            ) from None
        if "scripts are no longer supported" in str(error):
            raise ManifestError(
                f"{repo} needs a loading script, and scripts are never run. If the Hub has converted it, run "
                f"`hf download {repo} --repo-type dataset --revision refs/convert/parquet --local-dir FOLDER` and "
                "name a config's folder in that. Otherwise look for a copy in Parquet."
            ) from None
        raise ManifestError(
            f"Cannot load {address}: {error} Write {PREFIX}OWNER/NAME[/CONFIG]; if private, run `hf auth login`."
        ) from None
