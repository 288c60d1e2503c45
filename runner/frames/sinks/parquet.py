"""Writes records as Parquet, through pyarrow."""

import importlib.util
import json
from collections.abc import Iterator
from typing import Any, BinaryIO

import numpy as np

from runner.errors import escaped
from runner.frames.frames import TIME_FIELDS, FramesOrRecord, Record
from runner.frames.sinks.options import WriteOptions
from runner.frames.sinks.records import RecordWriter, with_escapes
from runner.frames.sinks.spooling import SpoolingWriter
from runner.frames.sinks.writer import Unwritable
from runner.frames.spec import Array, FrameSpec
from runner.storage.state import State

MISSING_PYARROW = "needs the 'parquet' extra; run: pip install pyarrow"
AS_JSON = {b"encoding": b"json"}  # The metadata of a column whose values have no one type, and are JSON text.
_GROUP_BYTES = 8 << 20  # Of the spool, for each row group.


class ParquetWriter(SpoolingWriter):
    """Spools a line of JSON for each record, and then any tensor's bytes. A column's type depends on all its rows."""

    signature = b"runner records 1\n"

    @classmethod
    def check(cls, spec: FrameSpec | None, options: WriteOptions) -> None:
        RecordWriter.check(spec, options)
        if importlib.util.find_spec("pyarrow") is None:
            raise Unwritable(MISSING_PYARROW)

    def write(self, item: FramesOrRecord) -> None:
        if self.is_whole:
            return
        if isinstance(item, Record):
            self.append(_line(item, None))
            return
        RecordWriter.check(item.spec, self.options)
        for at, row in enumerate(item.data):
            record = Record(item.origin.part(at), {"value": None})
            self.append(_line(record, [item.spec.dtype, item.spec.shape]) + row.tobytes())

    def state(self) -> State:
        return {"spool": self.spool_state()}

    def is_real_file(self, head: bytes) -> bool:
        return head.startswith(b"PAR1")

    def finish(self) -> None:
        self.replace_spool(self._convert)

    def _convert(self, spool: BinaryIO, target: BinaryIO) -> None:
        import pyarrow as pa
        import pyarrow.parquet as pq

        start, types = spool.tell(), dict[str, Any]()
        for rows in self._groups(spool):
            for name in dict.fromkeys(name for row in rows for name in row):
                types[name] = _widened(types.get(name, pa.null()), [row.get(name) for row in rows])
        # A type can fit each group and still not their union, as a float does not fit a very large integer.
        spool.seek(start)
        for rows in self._groups(spool):
            types |= {name: None for name, kind in types.items() if not _fits([row.get(name) for row in rows], kind)}
        names = sorted(types, key=TIME_FIELDS.__contains__)
        types = {name: None if types[name] is None or _has_empty_struct(types[name]) else types[name] for name in names}
        schema = pa.schema(
            [
                pa.field(name, pa.string(), metadata=AS_JSON) if kind is None else (name, kind)
                for name, kind in types.items()
            ]
        )
        spool.seek(start)
        if not types:  # There are no records, and a file needs some column.
            schema = pa.schema([("frame", pa.int64()), ("source", pa.string())])
        with pq.ParquetWriter(target, schema) as writer:
            for rows in self._groups(spool):
                columns = [_column([row.get(name) for row in rows], kind) for name, kind in types.items()]
                writer.write_table(pa.Table.from_arrays(columns, schema=schema))

    def _groups(self, spool: BinaryIO) -> Iterator[list[dict[str, Any]]]:
        rows, begun_at = [], spool.tell()
        while line := spool.readline():
            fields, tensor = json.loads(line)
            fields = with_escapes(fields) if b"\\ud" in line else fields
            if tensor:
                fields["value"] = value = np.empty(tensor[1], tensor[0])
                spool.readinto(value.data)  # type: ignore[attr-defined]
            rows.append(fields)
            if spool.tell() - begun_at > _GROUP_BYTES:
                self.options.on_progress()
                yield rows
                rows, begun_at = [], spool.tell()
        if rows:
            yield rows


def _line(record: Record, tensor: list[Any] | None) -> bytes:
    return f"{json.dumps([record.with_origin(), tensor])}\n".encode()


def _widened(kind: Any, values: list[Any]) -> Any:
    """Returns a type that holds both `kind` and the values, or None if only text can."""
    import pyarrow as pa

    if kind is None:
        return None
    try:
        schemas = [pa.schema([("column", each)]) for each in (kind, _array(values).type)]
        return pa.unify_schemas(schemas, promote_options="permissive").field(0).type
    except (pa.ArrowException, OverflowError, TypeError):
        return None


def _fits(values: list[Any], kind: Any) -> bool:
    import pyarrow as pa

    try:
        if kind is not None:
            _column(values, kind)
    except (pa.ArrowException, OverflowError, TypeError):
        return False
    return True


def _has_empty_struct(kind: Any) -> bool:
    """Whether it has a mapping without fields, which Parquet cannot store."""
    import pyarrow as pa

    inner = [kind.field(at).type for at in range(kind.num_fields)]
    return (pa.types.is_struct(kind) and not inner) or any(map(_has_empty_struct, inner))


def _column(values: list[Any], kind: Any) -> Any:
    import pyarrow as pa

    if kind is not None:
        return _array(values).cast(kind, safe=False) if _are_tensors(values) else _array(values, kind)
    texts = (
        each if each is None else json.dumps(each, ensure_ascii=False, default=np.ndarray.tolist) for each in values
    )
    return pa.array([text and escaped(text) for text in texts], pa.string())


def _are_tensors(values: list[Any]) -> bool:
    return all(isinstance(each, np.ndarray) for each in values)


def _array(values: list[Any], kind: Any = None) -> Any:
    import pyarrow as pa

    if _are_tensors(values) and len({(each.dtype, each.shape) for each in values}) == 1:
        return _nested(np.stack(values))
    if _are_tensors(values):
        return pa.concat_arrays([_nested(each[None]) for each in values])
    return pa.array([each.tolist() if isinstance(each, np.ndarray) else each for each in values], kind)


def _nested(stack: Array) -> Any:
    """Returns a list of lists for each item of the stack, with its element type. Few readers take float16."""
    import pyarrow as pa

    array = pa.array(stack.reshape(-1).astype(np.float32 if stack.dtype == np.float16 else stack.dtype, copy=False))
    for length in stack.shape[:0:-1]:
        array = pa.ListArray.from_arrays(np.arange(0, len(array) + 1, length, dtype=np.int32), array)
    return array
