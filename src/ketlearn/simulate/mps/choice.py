"""Which kind of matrix product state serves a layout, if any."""

from ketlearn.errors import TooEntangledError
from ketlearn.runtime.memory import size_text
from ketlearn.simulate.mps.chain import Chain, States
from ketlearn.simulate.mps.compressed import Compressed, generic_bonds
from ketlearn.simulate.mps.layout import MOST_BITS, Layout

# Ranks are looked for only where that is quick, and likely to find them small.
MOST_PROBED_BITS, MOST_PROBED_BOND, MOST_PROBED_SPANS = 20, 32, 30_000


def truncates(layout: Layout, max_bond: int | None) -> bool:
    """Whether `max_bond` is below what the structure asks for, and within the limit."""
    return max_bond is not None and max_bond < min(1 << int(layout.bits.max()), (1 << MOST_BITS) + 1)


def states_for(layout: Layout, max_bond: int | None = None) -> States:
    """Exact states, or with `max_bond` truncated ones. Too much entanglement raises `TooEntangledError`."""
    if max_bond is not None and truncates(layout, max_bond):
        return Compressed(layout, [min(1 << int(bits), max_bond) for bits in layout.least_bits], max_bond)
    if layout.bits.max() <= MOST_BITS:
        return Chain([layout])
    spans = sum(link.sites[-1] - link.sites[0] for link in layout.links)
    if layout.least_bits.max() <= MOST_BITS:
        return Compressed(layout, [1 << int(bits) for bits in layout.least_bits])
    quick = layout.least_bits.max() <= MOST_PROBED_BITS and spans <= MOST_PROBED_SPANS
    if quick and (bonds := generic_bonds(layout, MOST_PROBED_BOND)):
        return Compressed(layout, bonds)
    bits, n = layout.least_bits.tolist(), len(layout.order)
    size = sum(32 << (bits[s] + bits[s + 1]) for s in range(n))
    raise TooEntangledError(
        f"These {n} qubits are too entangled: a matrix product state would need bond dimension "
        f"{1 << max(bits) if max(bits) < 30 else f'2**{max(bits)}'} (the limit is {1 << MOST_BITS}) and "
        f"{size_text(size)} of memory a row, and a state vector {size_text(16 << n)}. "
        "Use fewer repeats, or entanglement between neighbours only."
    )
