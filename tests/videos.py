"""Makes clips with FFmpeg, and asks FFmpeg and ffprobe what a clip holds."""

import json
import subprocess

import numpy as np

from tests.conftest import ROOT, ffmpeg

PHOTO = ROOT / "data/photos/cat.png"

# The pitch rises with time, so that no two stretches of the sound are alike.
CHIRP = "aevalsrc=0.4*sin(2*PI*(200+120*t)*t):s={rate}:d={seconds}"


def clip(path, *options, seconds=2, rate=25, size="96x64", sound=None, sound_rate=48000):
    """`sound` is the name of an encoder."""
    inputs = ["-f", "lavfi", "-i", f"testsrc2=s={size}:r={rate}:d={seconds}"]
    if sound:
        inputs += ["-f", "lavfi", "-i", CHIRP.format(rate=sound_rate, seconds=seconds), "-c:a", sound]
    ffmpeg(*inputs, *options, path)
    return path


def probe(path, *options):
    command = ["ffprobe", "-v", "error", "-of", "json", *options, str(path)]
    done = subprocess.run(command, capture_output=True, check=True, text=True)
    assert not done.stderr
    return json.loads(done.stdout)


def streams(path, kind="v"):
    return probe(path, "-show_streams", "-select_streams", kind)["streams"]


def frame_times(path):
    frames = probe(path, "-select_streams", "v", "-show_entries", "frame=best_effort_timestamp_time")["frames"]
    return np.array([float(each["best_effort_timestamp_time"]) for each in frames])


def decoded(path, pixel_format="yuv420p"):
    """Returns a row of bytes for each frame."""
    pixels = ffmpeg("-i", path, "-vsync", "passthrough", "-an", "-f", "rawvideo", "-pix_fmt", pixel_format, "-")
    count = probe(path, "-select_streams", "v", "-count_frames", "-show_streams")["streams"][0]["nb_read_frames"]
    return np.frombuffer(pixels, np.uint8).reshape(int(count), -1)


def sound_packets(path, track=0):
    """Returns the MD5 and the time of each packet."""
    found = probe(path, "-select_streams", f"a:{track}", "-show_packets", "-show_data_hash", "md5")["packets"]
    return [(each["data_hash"], float(each["pts_time"])) for each in found]


def heard(path):
    """Returns the sound at 8 kHz, with sample n at n / 8000 seconds of the file's own timestamps."""
    place = "aresample=8000:async=1:min_hard_comp=0.002:first_pts=0"
    return np.frombuffer(ffmpeg("-copyts", "-i", path, "-vn", "-af", place, "-ac", 1, "-f", "f32le", "-"), np.float32)


def heard_at(sound, time, source):
    """Returns the time in `source` of what `sound` plays at `time`."""
    piece = sound[round(time * 8000) :][:1600]
    return np.correlate(source, piece).argmax() / 8000


def psnr(a, b):
    return 10 * np.log10(255**2 / max(np.mean((a.astype(float) - b) ** 2), 1e-9))
