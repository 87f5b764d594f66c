"""Decoding and resizing, against Pillow."""

import io
import random
import struct
import subprocess
import sys
import zlib

import numpy as np
import pytest
from PIL import Image, ImageOps

from conftest import BINARY
from pictures import encoded, every_kind, picture

FILES = every_kind((53, 37))
ONE_OF_EACH = ["baseline.jpg", "colour.png", "lossy.webp", "interlaced.gif"]


@pytest.fixture
def attempt(tmp_path):
    def run(data, *arguments):
        (tmp_path / "named.txt").write_bytes(data)
        limit = ["prlimit", "--data=100000000"] if sys.platform == "linux" else []
        command = [*limit, BINARY.parent / "image_driver", tmp_path / "named.txt", *map(str, arguments)]
        return subprocess.run(command, capture_output=True, timeout=60)

    return run


@pytest.fixture
def decode(attempt):
    def run(data, *arguments):
        done = attempt(data, *arguments)
        assert done.returncode == 0, done.stderr
        return np.asarray(Image.open(io.BytesIO(done.stdout)))

    return run


@pytest.fixture
def refusal(attempt):
    def run(data):
        done = attempt(data)
        assert (done.returncode, done.stdout) == (1, b"")
        return done.stderr.decode()

    return run


def as_shown(data):
    image = ImageOps.exif_transpose(Image.open(io.BytesIO(data)))
    if image.mode == "I;16":  # which convert() would clip
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    white = Image.new("RGBA", image.size, "white")
    return np.asarray(Image.alpha_composite(white, image.convert("RGBA")).convert("RGB"))


@pytest.mark.parametrize("name", FILES)
def test_a_file_has_the_pixels_that_pillow_shows(decode, name):
    np.testing.assert_array_equal(decode(FILES[name]), as_shown(FILES[name]))


@pytest.mark.parametrize("orientation", range(1, 10))
def test_exif_orientation(decode, orientation):
    data = encoded(picture((21, 13)), "JPEG", orientation)
    np.testing.assert_array_equal(decode(data), as_shown(data))


def test_resizing_is_that_of_pillow_bit_for_bit(decode):
    rng = random.Random(0)
    for _ in range(100):
        before, after = ((rng.randint(1, 200), rng.randint(1, 200)) for _ in range(2))
        after = rng.choice([after, after, (before[0], after[1]), (after[0], before[1])])
        noise = Image.frombytes("RGB", before, rng.randbytes(3 * before[0] * before[1]))
        name = rng.choice(["bicubic", "lanczos"])
        expected = noise.resize(after, Image.Resampling[name.upper()])
        np.testing.assert_array_equal(decode(encoded(noise), name, *after), expected, f"{name} {before} {after}")


@pytest.mark.parametrize("name", ONE_OF_EACH)
def test_a_file_that_is_cut_off_is_refused(refusal, name):
    for share in 0.1, 0.5, 0.9:
        assert "image is damaged" in refusal(FILES[name][: int(len(FILES[name]) * share)])


def test_changed_bytes_give_a_picture_or_an_error(attempt):
    rng = random.Random(0)
    for data in map(bytearray, [*FILES.values()] * 4):
        for _ in range(3):
            data[int(len(data) * rng.random() ** 3)] = rng.randrange(256)
        assert attempt(data).returncode in (0, 1)


@pytest.mark.parametrize("data", [b"", b"<svg/>", encoded(picture((4, 4)), "BMP"), encoded(picture((4, 4)), "TIFF")])
def test_another_format_is_named_as_such(refusal, data):
    assert "not a JPEG, PNG, WebP or GIF" in refusal(data)


def claiming(name, side):
    """The file, with a header that says that it is a square of this side."""
    data = bytearray(FILES[name])
    if name.endswith("jpg"):
        struct.pack_into(">HH", data, data.index(b"\xff\xc0") + 5, side, side)
    elif name.endswith("png"):
        struct.pack_into(">II", data, 16, side, side)
        struct.pack_into(">I", data, 29, zlib.crc32(data[12:29]))
    else:
        struct.pack_into("<HH", data, 26 if name.endswith("webp") else 6, side, side)
    return data


@pytest.mark.parametrize("name", ONE_OF_EACH)
def test_too_many_pixels_are_refused_before_they_take_memory(refusal, name):
    assert "16000 by 16000" in refusal(claiming(name, 16000))
