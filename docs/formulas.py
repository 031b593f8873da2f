"""Typeset the site's formulas as MathML, which browsers draw with no script and no download."""

import html
import re
from typing import Any

from latex2mathml.converter import convert

# What pymdownx.arithmatex leaves of $...$ and $$...$$.
FORMULA = re.compile(r'<(span|div) class="arithmatex">\\[(\[](.*?)\\[)\]]</\1>', re.DOTALL)
# latex2mathml leaves "cos t" as "cost", and has browsers pad a ket's bar as they would an equals sign.
FUNCTION = re.compile(r"<mi>(?:sin|cos|log|exp)</mi>(?=<mi>|<mfrac>)")
BAR = '<mo stretchy="false">&#x0007C;</mo>'


def on_page_content(page_html: str, **_: Any) -> str:
    return FORMULA.sub(_typeset, page_html)


def _typeset(formula: re.Match[str]) -> str:
    tag, latex = formula[1], html.unescape(formula[2])
    if tag == "span":
        return f'<span class="arithmatex">{_mathml(latex, "inline")}</span>'
    # Without room above and below, a tall formula gets a scroll bar.
    return f'<div class="arithmatex" style="padding-block: 0.5em">{_mathml(latex, "block")}</div>'


def _mathml(latex: str, display: str) -> str:
    spaced = FUNCTION.sub(r'\g<0><mspace width="0.17em"/>', convert(latex, display=display))
    return spaced.replace(BAR, "<mi>|</mi>")
