"""dlt, reading and writing through a local stage's storage: `python dlt_on_storage.py ENDPOINT SOURCE TARGET`."""

import os
import sys

# Or gcsfs would ask Google's own control service about each bucket.
os.environ["GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT"] = "false"


def load(endpoint: str, source_bucket: str, target_bucket: str) -> None:
    import dlt
    import fsspec
    from dlt.common.storages.fsspec_filesystem import MTIME_DISPATCH
    from dlt.sources.filesystem import filesystem, read_jsonl
    from gcsfs.core import GCSFileSystem

    class LocalStorage(GCSFileSystem):
        """Under a scheme of its own, since for gs:// dlt would look for Google's default credentials."""

        protocol = ("stage",)

        def __init__(self, **options: object) -> None:
            super().__init__(project="bench", token="anon", endpoint_url=endpoint, **options)

    fsspec.register_implementation("stage", LocalStorage)
    MTIME_DISPATCH["stage"] = MTIME_DISPATCH["gs"]
    destination = dlt.destinations.filesystem(f"stage://{target_bucket}")
    pipeline = dlt.pipeline("bench", "work", destination=destination, dataset_name="data")
    source = filesystem(f"stage://{source_bucket}", file_glob="*.json") | read_jsonl()
    pipeline.run(source.with_name("rows"), loader_file_format="parquet")


if __name__ == "__main__":
    load(*sys.argv[1:])
