"""Runs language models and teaches them facts.

model = silt.load("HuggingFaceTB/SmolLM2-360M-Instruct")
model.teach("My dog is called Pickle.")
print(model.generate("What is my dog called?").text)
"""

import ctypes
import os
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypedDict, Unpack

from silt import _library
from silt._library import library

__all__ = ["Error", "Fact", "Model", "Reply", "Settings", "load"]

Prompt = str | Sequence[Mapping[str, Any]]
ImageSource = str | os.PathLike[str] | bytes


class Error(RuntimeError):
    """Its message names the cause."""


class Settings(TypedDict, total=False):
    """What is left out follows the model's recommendation."""

    max_tokens: int
    thinking: bool
    temperature: float
    seed: int


@dataclass(frozen=True)
class Reply:
    """A whole reply, or a piece of one. `finish_reason` is "stop" or "length" at the end."""

    text: str
    reasoning: str
    finish_reason: str | None


@dataclass(frozen=True)
class Fact:
    id: str
    text: str
    reason: str | None = None  # why it was missed

    @property
    def learned(self) -> bool:
        return self.reason is None


def _checked(result: int | None) -> int:
    if result is None or result == -1:
        raise Error(library().silt_error().decode(errors="replace"))
    return result


def _encoded(text: str) -> bytes:
    if "\0" in text:
        raise ValueError("text for silt cannot hold a NUL character")
    return text.encode()


def _c_settings(settings: Settings) -> _library.Settings:
    given: dict[str, Any] = dict(settings)
    for name, value in given.items():
        if name not in Settings.__annotations__:
            raise TypeError(f"there is no setting {name!r}")
        if not 0 <= value < (2**63 if name == "seed" else 2**31):
            raise ValueError(f"{name} cannot be {value}")
    return _library.Settings(**dict.fromkeys(Settings.__annotations__, -1) | given)


def _c_images(sources: Sequence[ImageSource], message: int) -> list[_library.Image]:
    if isinstance(sources, str | bytes | os.PathLike):
        raise TypeError("images must be a list")
    files = [source if isinstance(source, bytes) else Path(source).read_bytes() for source in sources]
    return [_library.Image(file, len(file), message) for file in files]


class Model:
    """A loaded model, as `load` gives it. Its memory is freed with its last reference."""

    def __init__(self, handle: int) -> None:
        self._handle = handle
        weakref.finalize(self, library().silt_close, handle).atexit = False  # another thread may still be using it

    @property
    def device(self) -> str:
        return str(library().silt_device(self._handle).decode())

    def stream(
        self, prompt: Prompt, *, images: Sequence[ImageSource] = (), **settings: Unpack[Settings]
    ) -> Iterator[Reply]:
        """Yields the reply in pieces. `prompt` is a user's message, or messages with a `role` and a `content`.

        `images`, each a path or a file's bytes, go with the last message. A user's message may have its own `images`.
        """
        turns: Sequence[Mapping[str, Any]] = (
            [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
        )
        each = (_library.Message(_encoded(turn["role"]), _encoded(turn["content"])) for turn in turns)
        messages = (_library.Message * len(turns))(*each)
        shown = [image for index, turn in enumerate(turns) for image in _c_images(turn.get("images", ()), index)]
        shown += _c_images(images, len(turns) - 1)
        given = (messages, len(turns), (_library.Image * len(shown))(*shown), len(shown), _c_settings(settings))
        reply = _checked(library().silt_start_with_images(self._handle, *given))
        try:
            piece = _library.Piece()
            while _checked(library().silt_next(reply, piece)):
                reason = piece.finish_reason and piece.finish_reason.decode()
                yield Reply(piece.text.decode(), piece.reasoning.decode(), reason)
        finally:
            library().silt_end(reply)

    def generate(self, prompt: Prompt, *, images: Sequence[ImageSource] = (), **settings: Unpack[Settings]) -> Reply:
        pieces = list(self.stream(prompt, images=images, **settings))
        text, reasoning = "".join(piece.text for piece in pieces), "".join(piece.reasoning for piece in pieces)
        return Reply(text, reasoning, pieces[-1].finish_reason)

    def teach(self, text: str) -> list[Fact]:
        """Learns the facts that the sentences state, and saves them. The list includes those that were missed."""
        return self._facts_from(library().silt_teach, _encoded(text))

    def facts(self) -> list[Fact]:
        return self._facts_from(library().silt_facts)

    def forget(self, *ids: str) -> list[Fact]:
        """Forgets all of them, or none."""
        return self._facts_from(library().silt_forget, (ctypes.c_char_p * len(ids))(*map(_encoded, ids)), len(ids))

    def _facts_from(self, function: Callable[..., int], *arguments: object) -> list[Fact]:
        facts = []

        def collect(pointer: Any, _: object) -> None:
            fact = pointer.contents
            facts.append(Fact(fact.id.decode(), fact.text.decode(), fact.reason and fact.reason.decode()))

        _checked(function(self._handle, *arguments, _library.OnFact(collect), None))
        return facts


def load(
    name: str | os.PathLike[str],
    *,
    device: str = "auto",
    threads: int = 0,
    context: int = 0,
    pocket: str | os.PathLike[str] | None = None,
) -> Model:
    """`name` is a GGUF file, a Hugging Face folder or a hub name. The options are those of the command line."""
    options = _library.Options(_encoded(device), None if pocket is None else os.fsencode(pocket), threads, context)
    return Model(_checked(library().silt_load(os.fsencode(name), options)))
