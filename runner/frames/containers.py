"""The kinds of file that hold frames, by extension."""

import os

IMAGES = {
    **{".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG", ".jfif": "JPEG", ".bmp": "BMP", ".webp": "WEBP"},
    **{".tif": "TIFF", ".tiff": "TIFF", ".pnm": "PPM", ".ppm": "PPM", ".pgm": "PPM", ".pbm": "PPM"},
    **{".apng": "PNG", ".avif": "AVIF", ".heic": "HEIF", ".heif": "HEIF", ".hif": "HEIF"},
}
VIDEOS = (
    *(".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".mpg", ".mpeg", ".ts", ".mts", ".m2ts", ".flv", ".wmv"),
    *(".ogv", ".mxf", ".nut", ".3gp", ".ivf", ".h264", ".264", ".h265", ".265", ".hevc", ".mjpeg", ".gif"),
    *(".vob", ".dv", ".m1v", ".m2v", ".m2t", ".asf", ".f4v", ".3g2", ".qt", ".mjpg", ".obu"),
)
CHECKSUMS = ("framemd5", "framecrc", "framehash", "md5")
RECORDS = ("jsonl", "csv", "json", "parquet")
# These are usual for raw frames, and so is the name of any pixel format.
RAW = (".raw", ".yuv", ".bin", ".dat", ".data", ".y", ".bayer", ".u8", ".u16", ".f16", ".f32", ".fp16", ".fp32")
# Users expect these extensions to mean a file format, so such an output gets raw bytes only with `container: raw`.
_UNWRITABLE = (
    *(".avif", ".heic", ".heif", ".hif"),
    *(".exr", ".hdr", ".pfm", ".pam", ".jxl", ".jp2", ".j2k", ".tga", ".dds", ".dpx", ".ico", ".qoi", ".psd", ".dng"),
    *(".svg", ".pdf", ".dcm", ".nii", ".nrrd", ".fits", ".ndjson", ".arrow", ".feather", ".tsv"),
    *(".txt", ".xml", ".yaml", ".yml", ".html", ".xlsx", ".db", ".sqlite", ".h5", ".hdf5", ".mat", ".zarr", ".pt"),
    *(".pth", ".pkl", ".pickle", ".safetensors", ".onnx", ".pb", ".tfrecord", ".zip", ".tar", ".gz", ".tgz", ".bz2"),
    *(".xz", ".zst", ".7z", ".wav", ".mp3", ".ogg", ".sha1", ".sha256"),
)


def by_extension(path: str) -> str | None:
    """Returns the kind of file that the extension implies, such as "image", "video" or "npy", or None."""
    extension = os.path.splitext(path)[1].lower()
    if extension in IMAGES:
        return "image"
    if extension in VIDEOS:
        return "video"
    return extension[1:] if extension[1:] in ("y4m", "npy", "npz", *CHECKSUMS, *RECORDS) else None


def is_writable(extension: str) -> bool:
    """Returns False for the extension of a well-known format that runner does not write."""
    return extension not in _UNWRITABLE
