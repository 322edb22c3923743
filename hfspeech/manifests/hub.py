"""A dataset on the Hugging Face Hub, streamed one split at a time."""

from collections.abc import Callable

import datasets

from hfspeech.hub import DATASETS, reading_dataset
from hfspeech.manifests.hub_sources import FolderSplit, ParquetSplit, StreamedSplit, TarSplit
from hfspeech.manifests.manifest import ReadOptions
from hfspeech.manifests.sources import Source


def hub_splits(address: str, options: ReadOptions) -> dict[str, Source]:
    """For `hf://datasets/OWNER/NAME[/CONFIG][@REVISION]`. Only its card and the names of its files are fetched."""
    name, _, revision = address.removeprefix(DATASETS).strip("/").partition("@")
    parts = name.split("/", 2)
    with reading_dataset(address):
        builder = datasets.load_dataset_builder("/".join(parts[:2]), *parts[2:], revision=revision or None)
    kind = _kind_of_split(builder)
    return {str(split): kind(address, builder, str(split), options) for split in builder.config.data_files}


def _kind_of_split(
    builder: datasets.DatasetBuilder,
) -> Callable[[str, datasets.DatasetBuilder, str, ReadOptions], Source]:
    urls = [url for files in builder.config.data_files.values() for url in files]
    is_filtered = any(getattr(builder.config, name, None) for name in ("columns", "filters"))
    if is_filtered or not all(_is_in_repo(url, builder) for url in urls):
        return StreamedSplit
    if builder.name == "audiofolder":
        return FolderSplit
    if builder.name == "parquet":
        return ParquetSplit
    return TarSplit if all(url.endswith(".tar") for url in urls) else StreamedSplit


def _is_in_repo(url: str, builder: datasets.DatasetBuilder) -> bool:
    return url.startswith(f"{DATASETS}{builder.repo_id}@")
