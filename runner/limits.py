"""Limits that lie well above real use. Input that exceeds one is refused before any work is spent on it."""

FRAME_SIDE = 32_768
FRAME_BYTES = 2**31 - 2**20  # Kernels address a frame with 32-bit offsets.
PHOTO_PIXELS = 2**28
IMAGE_FILE_FRAMES = 2**20  # The pages of a stack, or the frames of an animation.
JOB_FILE_BYTES = 1_000_000
JOB_VALUES = 1_000_000  # After anchors and variables have expanded.
JOB_NESTING = 40
TEXT_LENGTH = 65_536
BATCH = 65_535  # The most that a GPU launch takes along its last dimension.
DEPTH = 64
WORKERS = 256  # Of one python stage.
SHARDS = 10_000
OUTPUTS = 100  # The entries of one executor's `output`, or of its `golden`.
SWEEP_POINTS = 10_000  # Per job.
TRACE_SPANS = 100_000  # Per executor. Trace viewers cannot open more than a few times this many.
TABLE_BYTES = 2**24
MODEL_BYTES = 2**33  # The unpacked size of a model archive.
STAGES = 10_000  # In one pipeline.
DELAY_FRAMES = 1_000
BOXES = 100_000  # In one frame.
KEY_POINTS = 2_000_000  # In one frame.
RECORD_ELEMENTS = 2**24  # Of a tensor that is written as a record.
TILES = 1_000_000  # Of one frame.
SIDE_INPUTS = 48  # The named values that one kernel reads. Every device has room for that many arguments.
EXPRESSION_LENGTH = 4_096
EXPRESSION_DEPTH = 150
