"""The errors that ketlearn raises for bad input."""


class KetlearnError(ValueError):
    """Bad input. The message names the cause."""


class LimitError(KetlearnError):
    """A request past a stated limit, refused before any of it is allocated."""


class TooEntangledError(LimitError):
    """A method cannot be exact on so entangled a circuit, or on the rows that it was given."""


class NotFiniteError(KetlearnError):
    """An angle came out as NaN or infinite."""


class DeviceError(KetlearnError):
    """A job failed on a device. The jobs that finished are kept, and are not sent again."""


class MissingExtraError(KetlearnError, ModuleNotFoundError):
    """An optional library is not installed. The message names the extra that has it."""
