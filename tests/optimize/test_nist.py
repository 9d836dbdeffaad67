"""The 27 nonlinear regressions of NIST's Statistical Reference Datasets."""

import re

import jax
import numpy as np
from jax.numpy import arctan, cos, exp, pi, sin

from gasjax.optimize.least_squares import least_squares


def chwirut(b, x):
    return exp(-b[0] * x) / (b[1] + b[2] * x)


def saturation(b, x):
    return b[0] * (1 - exp(-b[1] * x))


def lanczos(b, x):
    return sum(b[i] * exp(-b[i + 1] * x) for i in (0, 2, 4))


def gauss(b, x):
    peaks = sum(b[i] * exp(-((x - b[i + 1]) ** 2) / b[i + 2] ** 2) for i in (2, 5))
    return b[0] * exp(-b[1] * x) + peaks


def rational(b, x):
    degree = len(b) // 2
    denominator = 1 + sum(b[degree + i] * x**i for i in range(1, degree + 1))
    return sum(b[i] * x**i for i in range(degree + 1)) / denominator


def enso(b, x):
    cycles = ((12, 1), (b[3], 4), (b[6], 7))
    return b[0] + sum(
        b[i] * cos(2 * pi * x / p) + b[i + 1] * sin(2 * pi * x / p) for p, i in cycles
    )


MODELS = {
    "Bennett5": lambda b, x: b[0] * (b[1] + x) ** (-1 / b[2]),
    "BoxBOD": saturation,
    "Chwirut1": chwirut,
    "Chwirut2": chwirut,
    "DanWood": lambda b, x: b[0] * x ** b[1],
    "ENSO": enso,
    "Eckerle4": lambda b, x: b[0] / b[1] * exp(-0.5 * ((x - b[2]) / b[1]) ** 2),
    "Gauss1": gauss,
    "Gauss2": gauss,
    "Gauss3": gauss,
    "Hahn1": rational,
    "Kirby2": rational,
    "Lanczos1": lanczos,
    "Lanczos2": lanczos,
    "Lanczos3": lanczos,
    "MGH09": lambda b, x: b[0] * (x**2 + x * b[1]) / (x**2 + x * b[2] + b[3]),
    "MGH10": lambda b, x: b[0] * exp(b[1] / (x + b[2])),
    "MGH17": lambda b, x: b[0] + b[1] * exp(-x * b[3]) + b[2] * exp(-x * b[4]),
    "Misra1a": saturation,
    "Misra1b": lambda b, x: b[0] * (1 - (1 + b[1] * x / 2) ** -2),
    "Misra1c": lambda b, x: b[0] * (1 - (1 + 2 * b[1] * x) ** -0.5),
    "Misra1d": lambda b, x: b[0] * b[1] * x / (1 + b[1] * x),
    "Nelson": lambda b, x, z: b[0] - b[1] * x * exp(-b[2] * z),
    "Rat42": lambda b, x: b[0] / (1 + exp(b[1] - b[2] * x)),
    "Rat43": lambda b, x: b[0] / (1 + exp(b[1] - b[2] * x)) ** (1 / b[3]),
    "Roszman1": lambda b, x: b[0] - b[1] * x - arctan(b[2] / (x - b[3])) / pi,
    "Thurber": rational,
}


def count_correct_digits(directory, name):
    """The log relative error of the least accurate parameter, from the far and the near start."""
    text = (directory / f"{name}.dat").read_text()
    parameter_lines = re.findall(r"^\s*b\d+\s*=(.*)$", text, re.MULTILINE)
    far, near, certified, _ = np.loadtxt(parameter_lines).T
    y, *x = np.loadtxt(text.splitlines()[60:]).T
    y = np.log(y) if name == "Nelson" else y
    solve_from = jax.jit(lambda start: least_squares(lambda b: MODELS[name](b, *x) - y, start).x)
    return [
        -np.log10(np.abs(solve_from(start) / certified - 1).max() + 1e-16) for start in (far, near)
    ]


def test_parameters_match_certified_values_to_four_digits(data, x64):
    digits = {name: count_correct_digits(data / "nist-strd", name) for name in MODELS}
    assert len(digits) == 27
    assert [name for name, (_, near) in digits.items() if not near >= 4] == []
    failed = [name for name, (far, _) in digits.items() if not far >= 4]
    print("failed from the far start:", failed)
    assert len(failed) <= 2, failed
