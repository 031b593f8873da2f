"""Measurements, conditions, channels and dense gates in model files."""

import json
import zipfile

import numpy as np
import pytest
from test_edited_files import STAND_INS, members_of, places_in, with_field

import ketlearn as kl
from ketlearn.store.codec import Decoder, encode


def of_every_kind():
    c = kl.Circuit(3)
    x, w = c.inputs(name="t"), c.weights(2)
    a, b = c.measure(0, reset=True), c.measure(1, postselect=1)
    with c.when(a ^ ~b):
        c.evolve(w[0] * kl.X(0) + kl.Z(0), x).measure(2)
    c.channel(kl.Channel.bit_flip(w[1]), 0).channel(kl.Channel.depolarizing(0.1, 2), [2, 1])
    c.evolve([[1, 1j], [-1j, 0]], x, [1]).diagonal([0, x], [2]).unitary([[np.exp(1j * x), 0], [0, 1]], [0])
    c.givens(x, 0, 1).trained_unitary([0, 2]).input_unitary([1])
    c.measured = [2, b.bit]
    return c


def test_every_operation_comes_back(tmp_path):
    kl.save(circuit := of_every_kind(), tmp_path / "c.ketl")
    loaded = kl.load(tmp_path / "c.ketl")
    assert (loaded.key(), loaded.measured, loaded.n_bits) == (circuit.key(), circuit.measured, 3)
    with loaded.when(loaded.bits[2]):
        assert loaded.x(0).operations[-1].wires == (0, circuit.bits[2].bit)


def test_the_symbols_of_a_wide_matrix_are_not_written_out(tmp_path):
    circuit = kl.Circuit(12).input_unitary(range(12)).trained_unitary(range(12))
    kl.save(circuit, tmp_path / "c.ketl")
    assert (tmp_path / "c.ketl").stat().st_size < 2000
    assert kl.load(tmp_path / "c.ketl").key() == circuit.key()


@pytest.mark.parametrize(
    ("place", "value", "cause"),
    [
        (("conditions", 0, 1), [[[2, 1]]], "before this circuit has measured it"),
        (("conditions", 0, 1), [[[0, 1], [0, 0]]], "names a bit twice"),
        (("conditions", 0, 1), [[[0, 2]]], "conditions must be"),
        (("conditions", 0, 0), 99, "belongs to no gate"),
        (("measured", 1), 10_003, "out of range"),
        (("measured", 0), 3, "out of range"),
        (("gates", 2, 4), "2", "postselect must be"),
        (("gates", 1, 4), "Z", "cannot have a Pauli word"),
        (("gates", 5, 4), "fog", "no channel named"),
        (("gates", 11, 2), [0], "takes 4 angle"),
    ],
)
def test_a_damaged_operation_is_named(tmp_path, place, value, cause):
    kl.save(of_every_kind(), path := tmp_path / "c.ketl")
    members = with_field(members_of(path), ("model", "circuit", "fields", *place), value)
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    with pytest.raises(kl.KetlearnError, match=cause):
        kl.load(path)


def test_any_edited_field_is_refused_or_gives_a_sound_circuit():
    arrays, rng = [], np.random.default_rng(0)
    document = encode(of_every_kind(), arrays)
    for place in places_in(document):
        edited = with_field(
            {"model.json": json.dumps(document)}, place, STAND_INS[rng.integers(len(STAND_INS))]
        )
        try:
            circuit = Decoder(arrays.__getitem__).decode(json.loads(edited["model.json"]))
        except kl.KetlearnError:
            continue
        if isinstance(circuit, kl.Circuit) and circuit.n_qubits < 100:
            assert len(kl.Circuit(circuit.n_qubits).append(circuit).operations) == len(circuit.operations)
