"""A few words of memory through which threads share stored calls, with no Python and no locks.

Each thread has a seat: calls of its own, which take their work from counters that all share. So the first seat,
which is the leader's, does everything if nobody comes. A thread that waits gives way to any other that can run.
"""

import ctypes
import sys

import numpy as np

from ketlearn.runtime.jit import entry, inlined
from ketlearn.runtime.native import CALL_BYTES, add_atomically, call_c, make_calls, pointer

_OWNERS, _OPEN, _HELPERS, _CALLS, _SEATS, _CALLS_PER_SEAT, _NEXT_SEAT, _FAILURES = range(8)
_GIVE_WAY, _SLEEP, RECALLS, DEPARTURES, BOARD_WORDS = range(8, 13)
LINGERING_TURNS = 600  # of giving way: about 0.2 ms, which spans the Python between a loop's calls
_WAITING_TURNS = 3 * LINGERING_TURNS  # after which a leader sleeps between looks
_NAP = 1 if sys.platform == "win32" else 50  # a millisecond there, and elsewhere microseconds


def new_board(extra_words: int = 0) -> np.ndarray:
    if sys.platform == "win32":
        waits = ctypes.windll.kernel32.SwitchToThread, ctypes.windll.kernel32.Sleep
    else:
        waits = ctypes.CDLL(None).sched_yield, ctypes.CDLL(None).usleep
    board = np.zeros(BOARD_WORDS + extra_words, np.int64)
    board[[_GIVE_WAY, _SLEEP]] = [ctypes.cast(each, ctypes.c_void_p).value or 0 for each in waits]
    return board


@inlined(_nrt=False)
def open_board(address: int, calls: int, seats: int, calls_per_seat: int) -> bool:
    """False if there is no seat to offer, or another leader has the board."""
    board = pointer(address, np.int64)
    if seats == 1:
        return False
    if add_atomically(board, _OWNERS, 1):
        add_atomically(board, _OWNERS, -1)
        return False
    board[_CALLS], board[_SEATS], board[_CALLS_PER_SEAT] = calls, seats, calls_per_seat
    board[_NEXT_SEAT], board[_FAILURES] = 1, 0
    add_atomically(board, _OPEN, 1)
    return True


@inlined(_nrt=False)
def close_board(address: int) -> bool:
    """Wait for the helpers, each of which has one piece of work at most to finish. False if a call raised."""
    board, turns = pointer(address, np.int64), 0
    add_atomically(board, _OPEN, -1)
    while add_atomically(board, _HELPERS, 0):
        turns += 1
        call_c(board[_GIVE_WAY if turns < _WAITING_TURNS else _SLEEP], _NAP)
    succeeded = board[_FAILURES] == 0
    add_atomically(board, _OWNERS, -1)
    return succeeded


@inlined(_nrt=False)
def take_seat(address: int) -> bool:
    """Make a free seat's calls, if there is one. A late helper finds the board closed, or open for later work."""
    board, seated = pointer(address, np.int64), False
    if not add_atomically(board, _OPEN, 0):
        return False
    add_atomically(board, _HELPERS, 1)
    if add_atomically(board, _OPEN, 0):  # it may have closed before the leader could know to wait
        seat, count = add_atomically(board, _NEXT_SEAT, 1), board[_CALLS_PER_SEAT]
        seated = seat < board[_SEATS]
        if seated and not make_calls(board[_CALLS] + seat * count * CALL_BYTES, count):
            add_atomically(board, _FAILURES, 1)
    add_atomically(board, _HELPERS, -1)
    return seated


@entry(_nrt=False)
def lead(address: int, calls: np.ndarray) -> bool:
    """Offer the other seats of `Routine.stored`, and take the first. False if a call raised."""
    opened = open_board(address, np.int64(calls.ctypes.data), calls.shape[0], calls.shape[1])
    succeeded = make_calls(np.int64(calls.ctypes.data), calls.shape[1])
    return (not opened or close_board(address)) and succeeded


@entry(_nrt=False)
def linger(address: int, recalls: int) -> None:
    """Take seats until none has come for a while, or the count of recalls changes."""
    board, turns = pointer(address, np.int64), 0
    while True:
        turns = 0 if take_seat(address) else turns + 1
        if turns > LINGERING_TURNS or add_atomically(board, RECALLS, 0) != recalls:
            break
        call_c(board[_GIVE_WAY], 0)
    add_atomically(board, DEPARTURES, 1)
