"""Samples for calibration, cut from the pictures and texts that scikit-image and scikit-learn ship.

No picture, digit or file gives both calibration samples and held-out ones.
"""

import importlib.util
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

import numpy as np
from PIL import Image

from zoo import Array

Source = TypeVar("Source")
Split = tuple[list[Array], list[Array]]  # for calibration, and four times as many held out

PHOTOS = """astronaut.png chelsea.png rocket.jpg coffee.png motorcycle_left.png camera.png ihc.png
    coins.png grass.png hubble_deep_field.jpg brick.png retina.jpg""".split()  # noqa: SIM905


def package_folder(name: str) -> Path:
    spec = importlib.util.find_spec(name)
    if spec is None or spec.origin is None:
        raise ModuleNotFoundError(f"{name} is not installed: see bench/requirements.txt")
    return Path(spec.origin).parent


def split(
    sources: Sequence[Source], count: int, make: Callable[[Source, np.random.Generator], Array]
) -> Split:
    random = np.random.default_rng(0)
    first, second = (
        [make(part[i * len(part) // size], random) for i in range(size)]
        for part, size in ((sources[::2], count), (sources[1::2], 4 * count))
    )
    return first, second


def crops(pictures: list[Image.Image], count: int, height: int, width: int) -> Split:
    """Each is [height, width, 3], from 0 to 1."""

    def crop(picture: Image.Image, random: np.random.Generator) -> Array:
        scale = min(picture.width / width, picture.height / height) * random.uniform(0.4, 1)
        left = random.uniform(0, picture.width - width * scale)
        top = random.uniform(0, picture.height - height * scale)
        box = (left, top, left + width * scale, top + height * scale)
        part = picture.convert("RGB").resize((width, height), Image.Resampling.BILINEAR, box)
        return np.asarray(part, np.float32) / 255

    return split(pictures, count, crop)


def photos(count: int, height: int, width: int) -> Split:
    files = [package_folder("skimage") / "data" / name for name in PHOTOS]
    files += sorted((package_folder("sklearn") / "datasets/images").glob("*.jpg"))
    return crops([Image.open(file) for file in files], count, height, width)


def printed_lines(count: int, height: int, width: int) -> Split:
    """Strips of a scanned page, half of them upside down."""
    page = Image.open(package_folder("skimage") / "data/page.png")
    strips = [page.crop((0, top, page.width, top + 22)) for top in range(10, 140, 22)]
    return crops(strips + [strip.rotate(180) for strip in strips], count, height, width)


def digits(count: int, height: int, width: int) -> Split:
    table = np.loadtxt(package_folder("sklearn") / "datasets/data/digits.csv.gz", delimiter=",")

    def enlarge(row: Array, _: np.random.Generator) -> Array:
        small = Image.fromarray(np.pad(row[:64].reshape(8, 8) * 255 / 16, 1).astype(np.uint8))
        return np.asarray(small.convert("RGB").resize((width, height)), np.float32) / 255

    return split(list(table), count, enlarge)


def passages(count: int, length: int, encode: Callable[[str], list[int]]) -> Split:
    """Runs of tokens from the descriptions of scikit-learn's data sets."""
    files = sorted((package_folder("sklearn") / "datasets/descr").glob("*.rst"))
    texts = [encode(" ".join(file.read_text().split())) for file in files]

    def cut(tokens: list[int], random: np.random.Generator) -> Array:
        start = random.integers(len(tokens) - length + 1)
        return np.array(tokens[start : start + length])

    return split([tokens for tokens in texts if len(tokens) >= length], count, cut)


def file_ends(count: int, length: int) -> Split:
    """The first and the last bytes of the two packages' files, of every kind in turn."""
    by_kind: dict[str, list[Path]] = {}
    for name in "skimage", "sklearn":
        for file in sorted(package_folder(name).rglob("*.*")):
            if file.is_file() and file.suffix != ".pyc" and file.stat().st_size >= length:
                by_kind.setdefault(file.suffix, []).append(file)

    def ends(file: Path, _: np.random.Generator) -> Array:
        data = file.read_bytes()
        return np.frombuffer(data[: length // 2] + data[-length // 2 :], np.uint8)

    return split([file for files in by_kind.values() for file in files[:16]], count, ends)


PICTURES = {"photos": photos, "print": printed_lines, "digits": digits}
