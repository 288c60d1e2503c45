"""The kinds of job key that describe frames: pixel format, colour matrix and range, dtype and shape."""

from dataclasses import replace

from runner.frames.colour import MATRICES, RANGES
from runner.frames.formats import ALIASES, FORMATS
from runner.frames.spec import DTYPES
from runner.keys.kinds import choice, several, whole

FORMAT = replace(choice(FORMATS, ALIASES), text="pixel format")
MATRIX = choice(MATRICES, {"bt.601": "bt601", "bt.709": "bt709", "bt.2020": "bt2020"})
RANGE = choice(RANGES, {"tv": "limited", "pc": "full"})
DTYPE = choice(DTYPES)
SHAPE = replace(several(whole(1), most=8), text="list of lengths")
