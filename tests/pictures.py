"""Pictures for the tests, written by Pillow."""

import base64
import io

import numpy as np
from PIL import Image

ORIENTATION = 0x0112


def picture(size, seed=0, mode="RGB"):
    """Smooth blotches with some grain, so that no flip, shift or swap of channels leaves it the same."""
    rng = np.random.default_rng(seed)
    coarse = [Image.fromarray(rng.integers(0, 240, (5, 6), np.uint8)) for _ in mode]
    bands = [np.asarray(band.resize(size, Image.Resampling.BILINEAR)) for band in coarse]
    grainy = [Image.fromarray(band + rng.integers(0, 16, band.shape, np.uint8)) for band in bands]
    return Image.merge(mode, grainy)


def encoded(image, kind="PNG", orientation=None, **options):
    if orientation:
        options["exif"] = Image.Exif()
        options["exif"][ORIENTATION] = orientation
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def as_base64(data):
    return base64.b64encode(data).decode()


def data_url(data):
    return f"data:image/png;base64,{as_base64(data)}"


def every_kind(size):
    colour, clear, later = picture(size), picture(size, 1, "RGBA"), picture(size, 2)
    grey, palette = colour.convert("L"), colour.quantize(60)
    return {
        "baseline.jpg": encoded(colour, "JPEG"),
        "progressive.jpg": encoded(colour, "JPEG", progressive=True, subsampling=0),
        "grey.jpg": encoded(grey, "JPEG"),
        "cmyk.jpg": encoded(picture(size, 3, "CMYK"), "JPEG"),
        "turned.jpg": encoded(colour, "JPEG", 6),
        "two-views.jpg": encoded(colour, "MPO", save_all=True, append_images=[later]),
        "colour.png": encoded(colour),
        "clear.png": encoded(clear),
        "grey.png": encoded(grey),
        "clear-grey.png": encoded(clear.convert("LA")),
        "one-bit.png": encoded(grey.convert("1")),
        "sixteen-bits.png": encoded(Image.fromarray(np.asarray(grey).astype(np.uint16) * 257)),
        "palette.png": encoded(palette, transparency=3),
        "colour-key.png": encoded(colour, transparency=colour.getpixel((1, 1))),
        "turned.png": encoded(colour, "PNG", 8),
        "animated.png": encoded(colour, save_all=True, append_images=[later]),
        "lossy.webp": encoded(colour, "WEBP"),
        "clear.webp": encoded(clear, "WEBP", lossless=True),
        "turned.webp": encoded(colour, "WEBP", 5),
        "animated.webp": encoded(colour, "WEBP", save_all=True, append_images=[later]),
        "interlaced.gif": encoded(palette, "GIF", interlace=True),
        "clear.gif": encoded(palette, "GIF", transparency=3, interlace=False),
        "animated.gif": encoded(colour, "GIF", save_all=True, append_images=[later]),
    }
