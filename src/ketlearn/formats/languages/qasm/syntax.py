"""From OpenQASM text to the reference parser's syntax trees.

That parser takes milliseconds a statement, so it is given each shape of statement once, with placeholders
for numbers and numbered names. Placeholders also hide version 2's names that are keywords in version 3.
"""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from antlr4 import BailErrorStrategy, CommonTokenStream, InputStream, PredictionMode, Token
from antlr4.error.ErrorListener import ErrorListener
from antlr4.error.Errors import ParseCancellationException
from openqasm3 import parser as reference

from ketlearn.errors import KetlearnError
from ketlearn.formats.source import Source, SourceError

KEYWORDS_OF_2 = {"OPENQASM", "include", "qreg", "creg", "gate", "measure", "reset", "barrier", "if"}
KEYWORDS_OF_3 = {name.strip("'") for name in reference.qasm3Lexer.literalNames if name.strip("'").isalpha()}
KEYWORDS_OF_3 |= {"true", "false", "pragma"}

_STRING = r"""(?P<string>"[^"\n]*"|'[^'\n]*')"""
_IGNORED = re.compile(rf"{_STRING}|//.*|/\*(?s:.*?)(?P<end>\*/|\Z)|^[ \t]*(?:#?pragma\b|@[^\W\d]).*\n?", re.M)
_BRAKET = r"#?pragma[ \t]+braket[ \t]+((?:noise|unitary)\b(?:[^/\n]*\))?|result[ \t]+probability\b)"
BRAKET_PRAGMA, BRAKET_CALL = re.compile(_BRAKET), "ǁ"  # to the parser, such a pragma is a call of this gate
_HEADER = re.compile(r"\s*OPENQASM\s+([0-9][0-9.]*)\s*;")
_BOUNDARY = re.compile(rf"{_STRING}|[{{}}]|;(?!\s*else\b)")
_WORD = re.compile(
    rf"{_STRING}|\^|(?<![\w.$])(?:[^\W\d]\w*|\$[0-9]+|"
    r"(?>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)(?![\w.]|\s*(?:im|dt|[nuµm]?s)\b))"
)
_OPAQUE = re.compile(r"opaque\s[^{}]*;")
_ASSIGNMENT = re.compile(r"(?<![=!<>])=(?!=)")
_PLACEHOLDER = "ǂ"  # a letter to the parser


class Piece(NamedTuple):
    """Whole statements from `start` in the source, as the parser saw them (`shape`).

    `words` holds what each placeholder stands for. `shifts` holds where each replacement ends,
    in the shape and in the source.
    """

    source: Source
    start: int
    shape: str
    words: dict[str, str]
    shifts: list[tuple[int, int]]

    def offset(self, line: int, column: int) -> int:
        """The place in the source of the parser's line and column."""
        inside = sum(len(row) + 1 for row in self.shape.split("\n")[: line - 1]) + column
        there, here = next((pair for pair in reversed(self.shifts) if pair[0] <= inside), (0, 0))
        return self.start + here + inside - there

    def error(self, node: Any, cause: str | BaseException) -> SourceError:
        if isinstance(cause, SourceError):
            return cause
        offset = self.offset(node.span.start_line, node.span.start_column) if node.span else self.start
        return self.source.error(offset, cause)


def version_of(source: Source) -> int:
    """The stated version. Without one it is 3, unless the program includes version 2's library."""
    text = without_comments(source)
    if not (header := _HEADER.match(text)):
        return 2 if re.search(r'include\s*"(qelib1|hqslib1(_dev)?)\.inc"', text) else 3
    if header[1] not in ("2", "2.0", "3", "3.0", "3.1"):
        raise source.error(header.start(1), "Only OpenQASM 2.0, 3.0 and 3.1 can be read.")
    return int(header[1][0])


def statements(source: Source, version: int) -> Iterator[tuple[Piece, Any]]:
    """Each top-level statement's tree, with the piece of text that it came from."""
    text = without_comments(source)
    header = _HEADER.match(text)
    hidden = KEYWORDS_OF_3 - KEYWORDS_OF_2 if version == 2 else set()
    if re.search(r"gphase\s*\(", text) and not re.search(r"(gate|opaque)\s+gphase\b", text):
        hidden -= {"gphase"}  # PennyLane writes it in version 2
    parsed: dict[str, list[Any]] = {}
    for start, stop in _split(text, header.end() if header else 0, version):
        written = text[start:stop].lstrip()
        if written in ("", ";") or (version == 2 and _OPAQUE.fullmatch(written)):
            continue
        piece = _piece(source, stop - len(written), written.rstrip(), version, hidden)
        if piece.shape not in parsed:
            with source.at(piece.start):
                parsed[piece.shape] = _parse(piece)
        for statement in parsed[piece.shape]:
            yield piece, statement


def without_comments(source: Source) -> str:
    """Spaces take the place of comments, pragmas and annotations, so positions hold."""

    def blank(match: re.Match[str]) -> str:
        if match["end"] == "":
            raise source.error(match.start(), "Syntax error: this comment is never closed.")
        if pragma := BRAKET_PRAGMA.match(match[0], len(match[0]) - len(match[0].lstrip())):
            qubits = re.sub(r"//.*|\ball\b|[;\n]", "", match[0][pragma.end() :]).rstrip()
            if qubits or not pragma[1].startswith("result"):
                call = (" " * pragma.start() + BRAKET_CALL).ljust(pragma.end())
                return f"{call}{qubits};".ljust(len(match[0]))
        return match["string"] or " " * len(match[0])

    return _IGNORED.sub(blank, source.text)


def _split(text: str, start: int, version: int) -> Iterator[tuple[int, int]]:
    depth, ends = 0, (";", "}") if version == 2 else (";",)  # in 3, an else or a semicolon may follow a brace
    for mark in _BOUNDARY.finditer(text, start):
        depth += (mark[0] == "{") - (mark[0] == "}")
        if mark[0] in ends and depth <= 0:
            yield start, mark.end()
            start = mark.end()
    yield start, len(text)


def _piece(source: Source, start: int, written: str, version: int, hidden: set[str]) -> Piece:
    words: dict[str, str] = {}
    shifts: list[tuple[int, int]] = []
    is_simple = "{" not in written
    is_power = version == 2 and not _ASSIGNMENT.search(written)  # Quantinuum's assignments have ^ for XOR

    def replace(match: re.Match[str]) -> str:
        word = match[0]
        if word == "^":
            new = "**" if is_power else word
        elif word in hidden or (is_simple and not word.isalpha() and not match["string"]):
            new = f"{_PLACEHOLDER}{len(words)}"
            words[new] = word
        else:
            return word
        growth = shifts[-1][0] - shifts[-1][1] if shifts else 0
        shifts.append((match.start() + growth + len(new), match.end()))
        return new

    return Piece(source, start, _WORD.sub(replace, written), words, shifts)


class _StrayCharacter(ErrorListener):
    def __init__(self, piece: Piece) -> None:
        self.piece = piece

    def syntaxError(self, lexer: Any, symbol: Any, line: int, column: int, *_: Any) -> None:
        source, offset = self.piece.source, self.piece.offset(line, column)
        raise source.syntax_error(offset, source.text[offset : offset + 1])


def _parse(piece: Piece) -> list[Any]:
    # openqasm3.parse() prints its errors and drops their position, so its parts are joined here.
    lexer = reference.qasm3Lexer(InputStream(piece.shape))
    lexer.removeErrorListeners()
    lexer.addErrorListener(_StrayCharacter(piece))
    parser = reference.qasm3Parser(CommonTokenStream(lexer))
    parser.removeErrorListeners()
    parser._errHandler = BailErrorStrategy()
    parser._interp.predictionMode = PredictionMode.SLL
    try:
        tree = parser.program()
    except ParseCancellationException as cancelled:
        token = cancelled.args[0].offendingToken
        found = None if token.type == Token.EOF else piece.words.get(token.text, token.text)
        raise piece.source.syntax_error(piece.offset(token.line, token.column), found) from None
    if tree.version():
        raise KetlearnError("Syntax error: the version must be stated once, before everything else.")
    try:
        return reference.QASMNodeVisitor().visitProgram(tree).statements
    except reference.QASM3ParsingError as error:
        message = re.sub(r"^L\d+:(C\d+:)? ", "", str(error))[:200]
        raise piece.source.error(piece.offset(error.line or 1, error.column or 0), f"{message}.") from None
    except (ValueError, KeyError, AttributeError, TypeError):  # its grammar admits more than its trees hold
        raise KetlearnError("Syntax error: the reference parser cannot read this statement.") from None
