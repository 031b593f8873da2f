"""The languages of circuit files. The module or package `NAME` here serves the suffix `.NAME`. It has:

- `from_NAME(text, inputs, *, path)`, which returns a `Circuit`;
- `to_NAME(circuit)`, which returns text. Its further parameters are options of `write_circuit`.
"""

import pkgutil

# The command's help shows these, so they are listed without being imported.
SUFFIXES = tuple(f".{found.name}" for found in pkgutil.iter_modules(__path__))
