"""An MD5 whose state can go into a checkpoint, which hashlib's cannot."""

import _hashlib
import ctypes
import hashlib

import numpy as np

from runner.frames.spec import Array
from runner.frames.state import Stale

_CONTEXT_BYTES = 92  # Of OpenSSL's MD5_CTX.


class Md5:
    def __init__(self) -> None:
        # hashlib's module links the library. A Python that has it built in hides its functions.
        self._library = ctypes.CDLL(getattr(_hashlib, "__file__", None))
        self._context = ctypes.create_string_buffer(_CONTEXT_BYTES)
        self._sealed = None if hasattr(self._library, "MD5_Init") else hashlib.md5(usedforsecurity=False)
        if not self._sealed:
            self._library.MD5_Init(self._context)

    def update(self, data: Array) -> None:
        data = np.ascontiguousarray(data)
        if self._sealed:
            self._sealed.update(data.data)
        else:
            self._library.MD5_Update(self._context, ctypes.c_void_p(data.ctypes.data), ctypes.c_size_t(data.nbytes))

    def hexdigest(self) -> str:
        if self._sealed:
            return self._sealed.hexdigest()
        self._library.MD5_Final(
            digest := ctypes.create_string_buffer(16), ctypes.create_string_buffer(self._context.raw)
        )
        return digest.raw.hex()

    def state(self) -> str | None:
        return None if self._sealed else self._context.raw.hex()

    def resume(self, state: str | None) -> None:
        if state is None or self._sealed:
            raise Stale("this Python cannot save an MD5 half way; a .framemd5 or .framehash can be resumed")
        self._context.raw = bytes.fromhex(state)
