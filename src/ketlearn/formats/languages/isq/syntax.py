"""From isQ text to a syntax tree."""

import re
from functools import cache
from typing import Any, TypeAlias

from lark import Lark, Token, Tree, UnexpectedInput

from ketlearn.formats.source import Source

Node: TypeAlias = Any  # a lark Tree, whose children's types depend on its rule

_OPENING, _INSIDE = re.compile(r"//.*|/\*"), re.compile(r"/\*|\*/")


@cache
def _parser() -> Lark:
    return Lark.open("grammar.lark", rel_to=__file__, parser="lalr")


def keywords() -> set[str]:
    return {terminal.pattern.value for terminal in _parser().terminals if terminal.pattern.value.isalpha()}


def parse(source: Source) -> Node:
    try:
        return _parser().parse(_without_comments(source))
    except UnexpectedInput as error:
        raise source.lark_error(error) from None


def _without_comments(source: Source) -> str:
    """Comments nest, which no token pattern can follow. Spaces take their place, so positions hold."""
    text, parts, done = source.text, [], 0
    while opening := _OPENING.search(text, done):
        end, depth = opening.end(), int(opening[0] == "/*")
        while depth:
            if not (mark := _INSIDE.search(text, end)):
                raise source.error(opening.start(), "Syntax error: this comment is never closed.")
            end, depth = mark.end(), depth + (1 if mark[0] == "/*" else -1)
        parts += [text[done : opening.start()], " " * (end - opening.start())]
        done = end
    return "".join([*parts, text[done:]])


def position(node: Node) -> int:
    """Where a node's first token starts."""
    pending = [node]
    while pending:
        node = pending.pop()
        if isinstance(node, Token):
            return node.start_pos or 0
        if isinstance(node, Tree):
            pending += reversed(node.children)
    return 0
