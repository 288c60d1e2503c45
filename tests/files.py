"""Reads and writes frame files in this process, as an executor would."""

from collections import namedtuple
from contextlib import closing

import numpy as np

from runner.errors import Place
from runner.frames.frames import Frames, Origin, Record
from runner.frames.sinks.keys import OutputKeys
from runner.frames.sinks.output_files import OutputFiles
from runner.frames.sources.keys import InputKeys
from runner.frames.sources.sequence import FileSequence
from runner.frames.spec import image_spec
from runner.golden.golden import Golden
from runner.golden.keys import GoldenKeys
from runner.keys.tree import from_python
from runner.storage.template import Template

Verdict = namedtuple("Verdict", "status message result")


def parse(model, **keys):
    return model.parse(from_python(keys, Place("test")))


def source(skip_bad=False, **keys):
    return FileSequence(parse(InputKeys, **keys), skip_bad)


def drain(sequence):
    """Returns each frame of a source as its own Frames, reading a few at a time."""
    found = []
    with closing(sequence):
        while spec := sequence.peek():
            rows = np.empty((3, spec.nbytes), np.uint8)
            batch = Frames(sequence.read(rows), spec, rows)
            found += [batch.part(index) for index in range(batch.origin.count)]
    return found


def read(**keys):
    return drain(source(**keys))


def arrays(**keys):
    return [frame.array(0) for frame in read(**keys)]


def frames(spec, stack, first=0, name="clip"):
    stack = np.ascontiguousarray(stack)
    return Frames(Origin(first, len(stack), name, spec), spec, stack.reshape(len(stack), -1).view(np.uint8))


def record(fields, frame=0, name="a.jpg"):
    return Record(Origin(frame, 1, name, image_spec("rgb24", 64, 48)), fields)


def write(path, *items):
    keys = parse(OutputKeys, path=path)
    output = OutputFiles(Template(keys.path), keys.kind, keys.place(), hold=False, options=keys.write_options())
    for item in items:
        output.write(item)
    output.finish()
    output.publish(lambda _: False)
    return output


def checked(*items, update=False, sources=("clip",), **keys):
    """Returns the status, the message and the GoldenResult that an executor with this output would get."""
    golden = Golden(parse(GoldenKeys, **keys), update)
    for item in items:
        golden.write(item)
    verdict = Verdict(*golden.finish(sources, (), with_details=False))
    golden.publish()
    return verdict
