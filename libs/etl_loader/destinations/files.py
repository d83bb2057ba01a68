"""Publishing to a bucket: staged objects are copied to names that the load fixes, so a repeat adds nothing."""

from collections.abc import Sequence

from etl_core.model.loads import SourceFile, StagedObject
from etl_core.state.bucket import Bucket


def copy_numbered(objects: Sequence[StagedObject], state: Bucket, target: Bucket, prefix: str, extension: str) -> bool:
    """Copies the objects to `<prefix>00000.<extension>` and on. False if one is neither staged nor copied already."""

    def copy(number: int) -> bool:
        return state.copy(objects[number].name, objects[number].generation, target, f"{prefix}{number:05d}.{extension}")

    return all(state.each(copy, range(len(objects))))


def copy_tree(source: Bucket, prefix: str, target: Bucket, target_prefix: str) -> None:
    def copy(file: SourceFile) -> None:
        source.copy(file.name, file.generation, target, target_prefix + file.name.removeprefix(prefix))

    source.each(copy, list(source.files(prefix)))


def delete_prefix(bucket: Bucket, prefix: str) -> None:
    bucket.each(bucket.delete, list(bucket.names(prefix)))
