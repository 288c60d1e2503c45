from typing import Annotated, Any

import typer


def _option(help: str) -> Any:
    return typer.Option(help=help, metavar="VALUE")


def diff(
    a: Annotated[str, typer.Argument(metavar="A", help="The frames or records to check.")],
    b: Annotated[str, typer.Argument(metavar="B", help="Their golden: frames, records or checksums.")],
    format: Annotated[str | None, _option("The pixel format of raw files.")] = None,
    size: Annotated[str | None, _option("The size of raw files, as 1920x1080.")] = None,
    dtype: Annotated[str | None, _option("The type of raw tensors.")] = None,
    shape: Annotated[str | None, _option("The shape of one raw tensor, as 3,224,224.")] = None,
    stride: Annotated[str | None, _option("The bytes in a row of raw files.")] = None,
    scanlines: Annotated[str | None, _option("The rows stored in raw files.")] = None,
    offset: Annotated[str | None, _option("The bytes to skip in raw files.")] = None,
    start: Annotated[str | None, _option("The first frame to compare.")] = None,
    frames: Annotated[str | None, _option("How many to compare.")] = None,
    atol: Annotated[str | None, _option("A sample matches when |a - b| <= atol + rtol * |b|.")] = None,
    rtol: Annotated[str | None, _option("See --atol.")] = None,
    max_mismatch: Annotated[str | None, _option("The fraction of a frame's samples that may miss.")] = None,
    max_bad_frames: Annotated[str | None, _option("The fraction of frames that may fail.")] = None,
    min_psnr: Annotated[str | None, _option("The least PSNR of each frame, in dB.")] = None,
    min_ssim: Annotated[str | None, _option("The least SSIM of each frame.")] = None,
    min_iou: Annotated[str | None, _option("Boxes match by this overlap.")] = None,
) -> None:
    """Compares two files as a job compares its output with a golden. Exits with 1 unless they match."""
    given = {name: value for name, value in locals().items() if name not in ("a", "b") and value is not None}
    from runner.golden.diff import diff_files
    from runner.report.text import printable

    matches, text = diff_files(a, b, given)
    print(printable(text))
    raise typer.Exit(int(not matches))
