"""Writes passes/schedule/math/coefficients.h. Needs mpmath, and clang-format afterwards.

Each fit is a weighted least-squares fit at Chebyshev nodes, which comes within a small factor of
the best one. Coefficients are rounded one at a time, and the rest fitted again to make up for it.
"""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mpmath import mp

Real = Any  # mpmath has no type annotations
Function = Callable[[Real], Real]

OUTPUT = Path(__file__).resolve().parents[1] / "passes/schedule/math/coefficients.h"
NODES = 120
HEADER = """\
// Written by scripts/fit_polynomials.py. Coefficients begin with the constant term.
#pragma once

#include <array>
#include <cstdint>

namespace ingot::math {
"""


@dataclass(frozen=True)
class Format:
    name: str
    fraction_bits: int
    table_words: int


F32 = Format("f32", 23, 7)
F64 = Format("f64", 52, 38)


def nodes(low: Real, high: Real) -> list[Real]:
    cosines = (mp.cospi(mp.mpf(2 * k + 1) / (2 * NODES)) for k in range(NODES))
    return [low + (high - low) * (1 + cosine) / 2 for cosine in cosines]


def solve(rows: list[list[Real]], wanted: list[Real], form: Format) -> list[Real]:
    """The least-squares solution, in numbers that the format holds exactly."""
    matrix = mp.matrix(rows)
    gram, right = matrix.T * matrix, matrix.T * mp.matrix(wanted)
    solution = []
    for k in range(matrix.cols):
        best = mp.lu_solve(gram[k:, k:], right[k:, 0])[0]
        with mp.workprec(form.fraction_bits + 1):
            solution.append(+best)
        right -= gram[:, k] * solution[-1]
    return solution


def polynomial(
    function: Function, weight: Function, points: list[Real], terms: int, form: Format
) -> list[Real]:
    rows = [[weight(x) * x**k for k in range(terms)] for x in points]
    return solve(rows, [weight(x) * function(x) for x in points], form)


def rational(
    function: Function, points: list[Real], terms: int, form: Format
) -> tuple[list[Real], list[Real]]:
    """P / Q with Q(0) = 1, for relative error. Each round weighs P - f Q by the last round's Q."""
    top, bottom = [], [mp.one]
    for _ in range(8):
        rows, wanted = [], []
        for x in points:
            value = function(x)
            weight = 1 / (value * mp.polyval(bottom[::-1], x))
            powers = [weight * x**k for k in range(terms)]
            rows.append(powers + [-value * power for power in powers[1:]])
            wanted.append(weight * value)
        solution = solve(rows, wanted, form)
        top, bottom = solution[:terms], [mp.one, *solution[terms:]]
    return top, bottom


def of_root(function: Function) -> Function:
    return lambda square: function(mp.sqrt(square))


def declare(name: str, form: Format, meaning: str, values: list[Real]) -> str:
    listed = ", ".join(repr(float(value)) for value in values)
    return f"/// {meaning}\ninline constexpr std::array {name}_{form.name}{{{listed}}};\n"


def shared_fits(form: Format) -> list[str]:
    reduced = nodes(-mp.ln2 * 0.501, mp.ln2 * 0.501)
    squares = nodes(0, 1)
    fits: list[tuple[str, str, Function, Function, list[Real], tuple[int, int]]] = [
        (
            "exp",
            "exp(r) = 1 + r P(r) for |r| <= ln(2) / 2",
            lambda r: mp.expm1(r) / r,
            lambda r: r / mp.exp(r),
            reduced,
            (5, 11),
        ),
        (
            "expm1",
            "expm1(r) = r + r^2 P(r) for |r| <= ln(2) / 2",
            lambda r: (mp.expm1(r) - r) / r**2,
            lambda r: r**2 / mp.expm1(r),
            reduced,
            (5, 11),
        ),
        (
            "log",
            "log((1 + s) / (1 - s)) = 2 s + s^3 P(s^2) for |s| <= 3 - sqrt(8)",
            of_root(lambda s: 2 * (mp.atanh(s) - s) / s**3),
            lambda z: z,
            nodes(0, (3 - mp.sqrt(8)) ** 2),
            (4, 8),
        ),
        (
            "sin",
            "sin(r) = r + r^3 P(r^2) for |r| <= 1",
            of_root(lambda r: (mp.sin(r) - r) / r**3),
            lambda z: z,
            squares,
            (4, 7),
        ),
        (
            "cos",
            "cos(r) = 1 + r^2 P(r^2) for |r| <= 1",
            of_root(lambda r: (mp.cos(r) - 1) / r**2),
            lambda z: z,
            squares,
            (4, 7),
        ),
        (
            "atan",
            "atan(t) = t + t^3 P(t^2) for |t| <= 1",
            of_root(lambda t: (mp.atan(t) - t) / t**3),
            lambda z: z,
            squares,
            (8, 20),
        ),
    ]
    return [
        declare(name, form, meaning, polynomial(function, weight, points, terms[form == F64], form))
        for name, meaning, function, weight, points, terms in fits
    ]


def erf_fits() -> list[str]:
    top, bottom = rational(of_root(lambda x: mp.erf(x) / x), nodes(0, 3.9**2), 6, F32)
    exponent = polynomial(
        lambda x: mp.log(mp.erfc(x)) / x,
        lambda x: x * (mp.erfc(x) + 1e-13) / mp.erf(x),
        nodes(0, 6),
        26,
        F64,
    )
    return [
        declare("erf_top", F32, "erf(x) = x P(x^2) / Q(x^2) for |x| <= 3.9: P", top),
        declare("erf_bottom", F32, "and Q", bottom),
        declare("erf", F64, "erf(x) = -expm1(x P(x)) for 0 <= x <= 6", exponent),
    ]


def turns_table(form: Format) -> str:
    count = form.table_words
    with mp.workprec(32 * count + 64):
        bits = int(mp.ldexp(1 / (2 * mp.pi), 32 * count - form.fraction_bits))
    words = ", ".join(f"0x{bits >> (32 * k) & 0xFFFFFFFF:08x}" for k in reversed(range(count)))
    return (
        f"/// The binary fraction 2^-{form.fraction_bits} / (2 pi), first word first\n"
        f"inline constexpr std::array<uint32_t, {count}> turns_{form.name}{{{words}}};\n"
    )


def main() -> None:
    mp.dps = 120
    parts = [*shared_fits(F32), *shared_fits(F64), *erf_fits(), turns_table(F32), turns_table(F64)]
    OUTPUT.write_text("\n".join([HEADER, *parts, "}  // namespace ingot::math\n"]))


if __name__ == "__main__":
    main()
