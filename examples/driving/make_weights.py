"""Writes seeded, untrained weights for driving.json. usage: make_weights.py FOLDER"""

import math
import sys
from pathlib import Path

import numpy as np

SHAPES = {
    "stem": (32, 12, 4, 4),
    "spatial1": (32, 1, 3, 3),
    "mix1": (64, 32, 1, 1),
    "spatial2": (64, 1, 3, 3),
    "mix2": (64, 64, 1, 1),
    "head": (64 * 4 * 8, 16),
}

folder = Path(sys.argv[1])
folder.mkdir(parents=True, exist_ok=True)
generator = np.random.default_rng(0)
for name, shape in SHAPES.items():
    summed = shape[0] if name == "head" else math.prod(shape[1:])
    weights = generator.normal(0, math.sqrt(2 / summed), shape)
    np.save(folder / f"{name}.npy", weights.astype(np.float32))
