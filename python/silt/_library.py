"""The declarations of silt.h, for ctypes."""

import ctypes
import functools
import sys
from ctypes import POINTER, c_char_p, c_float, c_int, c_int64, c_size_t, c_void_p
from pathlib import Path
from typing import Any

PREFIX = Path(__file__).parent  # the wheel is an installation, with bin/ and lib/ in here


class Options(ctypes.Structure):
    _fields_ = [("device", c_char_p), ("pocket", c_char_p), ("threads", c_int), ("context", c_int)]


class Message(ctypes.Structure):
    _fields_ = [("role", c_char_p), ("content", c_char_p)]


class Image(ctypes.Structure):
    _fields_ = [("data", c_char_p), ("size", c_size_t), ("message", c_size_t)]


class Settings(ctypes.Structure):
    _fields_ = [("max_tokens", c_int), ("thinking", c_int), ("temperature", c_float), ("seed", c_int64)]


class Piece(ctypes.Structure):
    _fields_ = [("text", c_char_p), ("reasoning", c_char_p), ("finish_reason", c_char_p)]


class Fact(ctypes.Structure):
    _fields_ = [("id", c_char_p), ("text", c_char_p), ("reason", c_char_p)]


OnFact = ctypes.CFUNCTYPE(None, POINTER(Fact), c_void_p)

SIGNATURES: dict[str, tuple[Any, list[Any]]] = {
    "silt_error": (c_char_p, []),
    "silt_load": (c_void_p, [c_char_p, POINTER(Options)]),
    "silt_close": (None, [c_void_p]),
    "silt_device": (c_char_p, [c_void_p]),
    "silt_start_with_images": (
        c_void_p,
        [c_void_p, POINTER(Message), c_size_t, POINTER(Image), c_size_t, POINTER(Settings)],
    ),
    "silt_next": (c_int, [c_void_p, POINTER(Piece)]),
    "silt_end": (None, [c_void_p]),
    "silt_teach": (c_int, [c_void_p, c_char_p, OnFact, c_void_p]),
    "silt_facts": (c_int, [c_void_p, OnFact, c_void_p]),
    "silt_forget": (c_int, [c_void_p, POINTER(c_char_p), c_size_t, OnFact, c_void_p]),
}


@functools.cache
def library() -> ctypes.CDLL:
    loaded = ctypes.CDLL(str(PREFIX / "lib" / ("libsilt.dylib" if sys.platform == "darwin" else "libsilt.so")))
    for name, (result, arguments) in SIGNATURES.items():
        function = getattr(loaded, name)
        function.restype, function.argtypes = result, arguments
    return loaded
