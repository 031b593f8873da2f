"""Sized numbers keep their width in expressions. Expected values follow the specification, or NumPy's types."""

from math import pi

import numpy as np
import pytest

import ketlearn as kl

DECLARED = """
angle[3] a = 5 * pi / 4; angle[3] step = pi / 4; angle[6] fine = 3 * pi / 32; angle any = 3 * pi / 2;
uint[3] two = 2; uint[5] u = 22; uint[8] wide = 200; int[5] i = -7; bit[5] b = "10110"; bit lone = 1;
float[32] single = 0.1; array[uint[4], 2] list = {9, 12};
def twice(uint[4] n) -> uint[8] { return n << 1; }
"""


def value(expression, statements=""):
    (gate,) = kl.from_qasm(f"qubit q; {DECLARED} {statements} rx({expression}) q;").operations
    assert type(gate.angles[0]) is float
    return gate.angles[0]


@pytest.mark.parametrize(
    ("expression", "eighths"),
    {
        "a + a": 2,
        "step - a": 4,
        "-a": 3,
        "~a": 2,
        "a / two": 2,
        "a / 2": 2,
        "a * two": 2,
        "3 * a / 2": 3,
        "a << 1": 2,
        "a >> 2": 1,
        "a << 1000": 0,
        "a & step": 1,
        "a ^ step": 4,
        "rotl(a, 1)": 3,
        "rotr(a, 1)": 6,
        "a + fine": 5.375,
        "angle[2](a)": 4,  # a tie goes to the even pattern
        "angle[2](a + step + step)": 0,
        "angle[8](2 * pi * (127. / 512.))": 2,
        "angle[40](float[32](pi))": 4,
        'angle[3]("011")': 3,
        "any + any": 4,
        "a * 2.0": 10,
    }.items(),
)
def test_angles(expression, eighths):
    assert value(expression) == pytest.approx(eighths * pi / 4, abs=1e-13)


@pytest.mark.parametrize(
    ("expression", "expected"),
    {
        "u << 1": 12,
        "(u << 2) >> 2": 6,
        "(u | 1) << 1": 14,
        "~u": 9,
        "-u": 10,
        "u + u": 12,
        "u * two": 12,
        "two - u": 12,
        "u + wide": 222,
        "u + 100": 122,
        "u ** two": 4,
        "rotl(u, 2)": 26,
        "rotr(u, 7)": 21,
        "popcount(i)": 3,
        "popcount(a)": 2,
        "i << 2": 4,
        "i >> 1": -4,
        "i / 2": -3,
        "uint[5](i)": 25,
        "int[5](u) / 3": -3,
        "uint[4](27) << 1": 6,
        "list[0] << 1": 2,
        "twice(9)": 2,
        "a / step": 5,
        "(a / step) << 1": 2,
        "b << 1": 12,
        "lone << 1": 0,
        "popcount(bit[80](-1) << 70)": 10,
        "uint[3](bit[3](a))": 5,
        "int(a[0]) + 2 * int(a[1])": 1,
        "int(2 * a < a)": 1,
        "int(angle[20](1.0) == 1.0)": 1,
        "uint[64](1) << 63 << 1": 0,
        "single": float(np.float32(0.1)),
        "single * single + 1": float(np.float32(0.1) ** 2 + 1),
        "single * 0.1": float(np.float32(0.1)) * 0.1,
        "float[16](0.1)": float(np.float16(0.1)),
        "real(complex[float[32]](0.1 + 1im))": float(np.float32(0.1)),
    }.items(),
)
def test_numbers(expression, expected):
    assert value(expression) == expected


@pytest.mark.parametrize(
    ("statements", "expression", "expected"),
    [
        ("a /= two;", "a", pi / 2),
        ("a /= step + step;", "a", pi / 2),
        ("a *= 3; a <<= 1;", "a", 3 * pi / 2),
        ("a[1] = 1;", "a", 7 * pi / 4),
        ("u <<= 1; u >>= 1;", "u", 6),
        ("wide = u << 1;", "wide", 12),
        ("u *= wide;", "u", 16),
        ("single += 1e-9;", "single", float(np.float32(0.1))),
        ("for uint[2] k in [3:3] wide = k << 1;", "wide", 2),
    ],
)
def test_assignments(statements, expression, expected):
    assert value(expression, statements) == pytest.approx(expected, abs=1e-13)


@pytest.mark.parametrize("kind", [np.uint8, np.int8, np.uint16, np.int32])
def test_integers_wrap_as_numpys_do(kind):
    rng, limits = np.random.default_rng(0), np.iinfo(kind)
    name = f"{'u' * (limits.min == 0)}int[{limits.bits}]"
    for signs in rng.choice(list("+-*&|^"), (10, 2)):
        x, y, z = rng.integers(limits.min, limits.max, (3, 1), kind)
        text = f"((~x {signs[0]} y) << 3) {signs[1]} (-z >> 1)"
        assert value(text, f"{name} x = {x[0]}; {name} y = {y[0]}; {name} z = {z[0]};") == eval(text)[0]


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("a / 0", "Division by zero"),
        ("a / (a - a)", "Division by zero"),
        ("u << -1", "cannot be negative"),
        ("uint[100](1) << 70", "64 bits"),
        ("angle[1000000](1)", "512 bits"),
        ("float[32](1e300)", "not a finite"),
        ("uint(bit[4](a))", "the angle has 3"),
    ],
)
def test_what_has_no_value_is_refused(expression, message):
    with pytest.raises(kl.SourceError, match=message):
        value(expression)
