"""The keys of an output."""

from typing import Annotated

from runner.frames import containers
from runner.keys.kinds import PATH, VALUE_NAME, UserPath, choice
from runner.keys.model import Keys, key


class OutputKeys(Keys):
    """Where frames go. A path on its own stands for `{path: ...}`."""

    path: Annotated[UserPath, PATH] = key(
        "The file to write, or `-` for standard output. The path may contain `%stem`, `%name`, `%06d` and `%02b`."
    )
    container: Annotated[str | None, choice(("raw", "y4m", *containers.CHECKSUMS, *containers.RECORDS))] = key(
        "The file format to write, if the path's extension does not determine it.", None
    )
    from_: Annotated[str | None, VALUE_NAME] = key(
        "The value to write: a name from `as`, `source`, or `NAME.OUTPUT`. By default the last stage's.",
        None,
        is_added=True,
    )

    def check(self) -> None:
        if self.kind == "npz":
            raise self.error(
                ".npz cannot be written a frame at a time; write .npy, with %name for several outputs", "path"
            )
        if self.kind == "video":
            raise self.error(
                f"{self.path.extension} cannot be written; write .y4m, "
                "or pipe {path: '-', container: y4m} into an encoder",
                "path",
            )
        if self.container is None and not containers.is_writable(self.path.extension):
            raise self.error(
                f"{self.path.extension} cannot be written; write .png, .tiff or .npy for frames, and .jsonl or .csv "
                "for records, or set 'container: raw' to get raw bytes under this name",
                "path",
            )

    @property
    def kind(self) -> str:
        return self.container or containers.by_extension(self.path.text) or "raw"
