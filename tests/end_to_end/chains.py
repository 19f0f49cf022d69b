"""Long chains of operators that only move data, as ONNX models."""

import numpy as np

from tool import make_model

# One link each, from `@x` to `@y`, on a [6, 36] tensor; `@` makes a name its link's own.
SHUFFLE = "@a = Reshape(@x, s8_27) @b = Transpose(@a) @y = Reshape(@b, rows_of_36)"
LINKS = {
    "reshape and transpose": """@a = Reshape(@x, s8_27) @b = Transpose(@a) @c = Reshape(@b, s12_18)
        @d = Transpose(@c) @e = Reshape(@d, rows_of_36) @f = Transpose(@e)
        @y = Reshape(@f, rows_of_36)""",
    "maps between views": """@a = Reshape(@x, s8_27) @b = Neg(@a) @c = Transpose(@b)
        @d = Reshape(@c, rows_of_36) @y = Add(@d, half)""",
    "within rows": """@a = Reshape(@x, rows_4_9) @b = Transpose<perm = [0, 2, 1]>(@a)
        @c = Reshape(@b, rows_6_6) @d = Slice(@c, minus_one, least, two, minus_one)
        @y = Reshape(@d, rows_of_36)""",
    "pad and stride": "@a = Pad(@x, wide_pads, half) @y = Slice(@a, zero, most, one, two)",
    "reflect": '@a = Pad<mode = "reflect">(@x, left_pad) @y = Slice(@a, zero, minus_one, one)',
    "tile and stride": "@a = Tile(@x, five_times) @y = Slice(@a, one, most, one, five)",
    "depth to space": """@a = Reshape(@x, image) @b = DepthToSpace<blocksize = 2>(@a)
        @y = Reshape(@b, rows_of_36)""",
    "gather": "@g = Gather<axis = 1>(@x, backwards) " + SHUFFLE.replace("@x", "@g"),
}
INTEGERS = {
    "zero": [0],
    "one": [1],
    "two": [2],
    "three": [3],
    "five": [5],
    "minus_one": [-1],
    "least": [-(2**63)],
    "most": [2**63 - 1],
    "s8_27": [8, 27],
    "s12_18": [12, 18],
    "rows_of_36": [-1, 36],
    "rows_4_9": [0, 4, 9],
    "rows_6_6": [0, 6, 6],
    "image": [1, 8, 3, 9],
    "wide_pads": [0, 18, 0, 18],
    "left_pad": [0, 1, 0, 0],
    "five_times": [1, 5],
    "backwards": range(35, -1, -1),
}
CONSTANTS = {name: np.array(values, np.int64) for name, values in INTEGERS.items()}
CONSTANTS["half"] = np.float32(0.5)


def chain(link, length, rows=6):
    links = (
        link.replace("@x", f"v{i}").replace("@y", f"v{i + 1}").replace("@", f"t{i}_")
        for i in range(length)
    )
    used = {name: value for name, value in CONSTANTS.items() if name in link}
    graph = f"(float[{rows}, 36] v0) => (float[?, ?] v{length}) {{ {' '.join(links)} }}"
    return make_model(graph, **used)


def stacking(steps):
    """A recurrent layer that puts each step's result between two slices of the results so far."""
    nodes = [
        f"""row{i} = Slice(x, at{i}, at{i + 1}) sum{i} = Add(row{i}, h{i}) h{i + 1} = Tanh(sum{i})
        before{i} = Slice(stack{i}, at0, at{i}) after{i} = Slice(stack{i}, at{i + 1}, at{steps})
        stack{i + 1} = Concat<axis = 0>(before{i}, h{i + 1}, after{i})"""
        for i in range(steps)
    ]
    return make_model(
        f"(float[{steps}, 16] x) => (float[{steps}, 16] stack{steps}) {{ {' '.join(nodes)} }}",
        h0=np.zeros((1, 16), np.float32),
        stack0=np.zeros((steps, 16), np.float32),
        **{f"at{i}": np.array([i]) for i in range(steps + 1)},
    )
