"""Compares `drive` with NumPy on seeded frames. usage: check.py BUILD_FOLDER BACKEND"""

import subprocess
import sys
from collections import deque
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

Array = NDArray[Any]
HEIGHT, WIDTH = 480, 640
TOLERANCE = 1e-4  # of the largest value

# These are exact in f32, so that a pixel is not a matter of rounding.
WARPS = [
    [1, 0, 192, 0, 1, 176, 0, 0, 1],  # the middle of the frame
    [2.25, 0.125, 16, -0.125, 2.5, 90, 0, 0, 1],  # zoomed out and rolled
    [2, 1, 60, 0, 4, 100, 0, 1 / 256, 1],  # pitched
    [-3, 0, 700, 0, 5, -80, 1 / 512, 0, 1],  # mirrored, and past all four edges
]


def warp_frame(frame: Array, warp: Array) -> Array:
    y, x = np.mgrid[:128, :256]
    u, v, w = np.tensordot(warp, [x, y, np.ones_like(x)], 1)
    columns = np.rint(u / w).clip(0, WIDTH - 1).astype(int)
    rows = np.rint(v / w).clip(0, HEIGHT - 1).astype(int)
    luma = frame[rows, columns]
    chroma = frame[HEIGHT:].reshape(HEIGHT // 2, WIDTH // 2, 2)
    colours = chroma[rows[::2, ::2] // 2, columns[::2, ::2] // 2]
    lumas = [luma[down::2, right::2] for down in (0, 1) for right in (0, 1)]
    return np.stack([*lumas, colours[..., 0], colours[..., 1]])


def windows(image: Array, size: int, stride: int) -> Array:
    return sliding_window_view(image, (size, size), (1, 2))[:, ::stride, ::stride]


def plan_path(pair: Array, weights: dict[str, Array]) -> Array:
    x = np.einsum("chwij,ocij->ohw", windows(pair / 128 - 1, 4, 4), weights["stem"]).clip(0)
    for block in "12":
        padded = np.pad(x, [(0, 0), (1, 1), (1, 1)])
        x = np.einsum("chwij,cij->chw", windows(padded, 3, 2), weights[f"spatial{block}"][:, 0])
        x = np.einsum("chw,oc->ohw", x, weights[f"mix{block}"][..., 0, 0]).clip(0)
    return np.asarray(x.reshape(-1) @ weights["head"])


def main(folder: Path, backend: str) -> int:
    frames = np.random.default_rng(0).integers(0, 256, (8, HEIGHT * 3 // 2, WIDTH), np.uint8)
    warps = np.array(WARPS * 2)
    np.savetxt(folder / "warps.txt", warps)
    command = [folder.resolve() / "drive", folder / "driving.bundle", folder / "warps.txt"]
    paths = np.loadtxt(
        subprocess.check_output([*command, backend], input=frames.tobytes()).decode().splitlines()
    )

    weights = {path.stem: np.load(path) for path in (folder / "weights").glob("*.npy")}
    history: deque[Array] = deque([np.zeros((6, 64, 128))] * 5, maxlen=5)
    errors = []
    for frame, warp, path in zip(frames, warps, paths, strict=True):
        history.append(warp_frame(frame, warp.reshape(3, 3)))
        expected = plan_path(np.concatenate([history[0], history[-1]]), weights)
        errors.append(np.abs(path - expected).max() / np.abs(expected).max())
    is_right = all(error <= TOLERANCE for error in errors)
    print(f"{'ok' if is_right else 'WRONG'}: {len(frames)} frames, error {np.max(errors):.1e}")
    return 0 if is_right else 1


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), sys.argv[2]))
