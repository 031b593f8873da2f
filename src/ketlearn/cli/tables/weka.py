"""ARFF files, read by the library that scikit-learn keeps for OpenML. SciPy's takes no strings or sparse rows."""

import itertools
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pandas as pd
from sklearn.externals import _arff as arff

from ketlearn.errors import KetlearnError

QUOTED = r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*\""""
BEFORE_COMMENT = re.compile(rf"(?:{QUOTED}|[^%])*")
DECLARATION = re.compile(rf"(?i)(@attribute)\s+({QUOTED}|[^\s{{]+)\s*(.*)")


class Arff:
    def __init__(self, path: Path, encoding: str) -> None:
        self.path, self.line = path, 0
        self.names: list[str] = []
        with self._explained():
            read = arff.load(self._lines(encoding), return_type=arff.DENSE_GEN)
        self._rows = read["data"]
        kinds = [kind for _, kind in read["attributes"]]
        self.nominal = [k for k, kind in enumerate(kinds) if isinstance(kind, list)]
        self._types = {k: float for k, kind in enumerate(kinds) if kind == "NUMERIC"}

    def frames(self, rows: int) -> Iterator[pd.DataFrame]:
        with self._explained():
            while block := list(itertools.islice(self._rows, rows)):
                yield pd.DataFrame(block, dtype=object).astype(self._types)

    def _lines(self, encoding: str) -> Iterator[str]:
        """The lines, with what Weka allows and the library lacks put in the library's terms."""
        with self.path.open(encoding=encoding) as file:
            for self.line, line in enumerate(file, 1):
                line = (BEFORE_COMMENT.findall(line)[0] if "%" in line else line).strip()
                if found := DECLARATION.fullmatch(line):
                    name, kind = found[2], found[3].replace("\t", " ")
                    self.names.append(re.sub(r"\\(.)", r"\1", name[1:-1]) if name[0] in "'\"" else name)
                    # The library has no dates or ranges, and would cut the fraction off an "integer".
                    kind = re.sub(r"(?i)^(integer|real|numeric)\b.*", "numeric", kind)
                    line = f"@attribute a{self.line} {re.sub(r'(?i)^date.*', 'string', kind)}"
                yield "@relation r" if line.lower().startswith("@relation") else line

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except UnicodeError as error:
            raise KetlearnError(
                f"{self.path} is binary, or in another encoding. Name it, as in --encoding cp1252."
            ) from error
        except (arff.ArffException, ValueError, IndexError) as error:
            # The library's own text breaks on a value that holds a per cent sign.
            what = re.sub(r",? (at|in) line %d", "", getattr(error, "message", None) or str(error))
            raise KetlearnError(f"{self.path}, line {self.line}, is not valid ARFF: {what[:200]}") from error
