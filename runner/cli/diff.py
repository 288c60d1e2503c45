from typing import Annotated, Any

import typer


def _option(help: str) -> Any:
    return typer.Option(help=help, metavar="VALUE")


def diff(
    a: Annotated[str, typer.Argument(metavar="A", help="The file of frames or records to check.")],
    b: Annotated[str, typer.Argument(metavar="B", help="The golden to compare A with: frames, records or checksums.")],
    format: Annotated[str | None, _option("The pixel format of raw files.")] = None,
    size: Annotated[str | None, _option("The frame size of raw files, such as 1920x1080.")] = None,
    dtype: Annotated[str | None, _option("The element type of raw tensors.")] = None,
    shape: Annotated[str | None, _option("The shape of one raw tensor, such as 3,224,224.")] = None,
    stride: Annotated[str | None, _option("The bytes from one row of a raw file to the next.")] = None,
    scanlines: Annotated[str | None, _option("The rows that a raw file stores for each frame, with padding.")] = None,
    offset: Annotated[str | None, _option("The bytes to skip at the start of each raw file.")] = None,
    start: Annotated[str | None, _option("The number of the first frame to compare.")] = None,
    frames: Annotated[str | None, _option("The number of frames to compare.")] = None,
    atol: Annotated[str | None, _option("Absolute tolerance: samples match if |a-b| <= atol + rtol*|b|.")] = None,
    rtol: Annotated[str | None, _option("Relative tolerance, as a fraction of the sample in B.")] = None,
    max_mismatch: Annotated[
        str | None, _option("The fraction of a frame's samples that may exceed the tolerance.")
    ] = None,
    max_bad_frames: Annotated[str | None, _option("The fraction of frames that may fail the comparison.")] = None,
    min_psnr: Annotated[str | None, _option("The lowest PSNR that a frame may have, in dB.")] = None,
    min_ssim: Annotated[str | None, _option("The lowest SSIM that a frame may have.")] = None,
    min_iou: Annotated[str | None, _option("The lowest intersection over union at which two boxes match.")] = None,
) -> None:
    """Compares two files as a job compares its output with a golden. Exits with 1 unless they match."""
    given = {name: value for name, value in locals().items() if name not in ("a", "b") and value is not None}
    from runner.golden.diff import diff_files
    from runner.report.text import printable

    matches, text = diff_files(a, b, given)
    print(printable(text))
    raise typer.Exit(int(not matches))
