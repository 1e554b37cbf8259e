"""Tables as Markdown, LaTeX, CSV and plain text. In each, a label stays text."""

import re
import unicodedata
from collections.abc import Callable

import pandas as pd

from analysis.outputs.tables import Cell, Table

LATEX_DOCUMENT = r"""\documentclass{article}
\usepackage[T1]{fontenc}
\usepackage{lmodern}
\usepackage[margin=2cm]{geometry}
\usepackage{booktabs,graphicx}
\begin{document}
\input{aggregates}
\input{games}
\end{document}
"""

_LATEX_ESCAPES = {character: f"\\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",  # After \\ these two would be read as its options.
    "*": "{*}",
    "-": "-{}",  # No ligatures.
    "`": r"\textasciigrave{}",
    "−": "$-$",
    "×": r"$\times$",
    "±": r"$\pm$",
    "–": "--",
    "†": r"\dag{}",
}
_GREEK = "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi"
_LATEX_ESCAPES |= {
    letter: f"$\\{name}$"
    for letter, name in zip(
        "αβγδεζηθικλμνξπρστυφχψω",
        f"{_GREEK} pi rho sigma tau upsilon phi chi psi omega".split(),
        strict=True,
    )
}


def one_line(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)


def wrap(text: str, width: int) -> str:
    """Breaks lines after a space, comma or plus, and in a longer word after a dot or equals."""
    pieces = []
    for word in re.split(r"(?<=[ ,+])(?!\d{3})", one_line(text)):
        parts = re.split(r"(?<==)|(?<=\D\.)", word) if len(word) > width else [word]
        pieces += [part[i : i + width] for part in parts for i in range(0, len(part), width)]
    lines = [""]
    for piece in pieces:
        if len(lines[-1] + piece.rstrip()) > width:
            lines.append("")
        lines[-1] += piece
    return "\n".join(line.rstrip() for line in lines)


def escape_markdown(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&~$#])", r"\\\1", one_line(text))


def escape_latex(text: str) -> str:
    def escape(character: str) -> str:
        if character in _LATEX_ESCAPES:
            return _LATEX_ESCAPES[character]
        # pdfLaTeX stops at a character that its fonts lack.
        is_latin = character.isascii() or ("À" <= character <= "ÿ" or character in "čćěłńřśšźżž")
        return character if is_latin else f"U+{ord(character):04X}"

    return "".join(map(escape, unicodedata.normalize("NFC", one_line(text))))


def _cell(cell: Cell, escape: Callable[[str], str], bold: str, aside: str = "{}") -> str:
    text = bold.format(escape(cell.text)) if cell.best else escape(cell.text)
    return f"{text} {aside.format(escape(cell.aside))}" if cell.aside else text


def markdown(table: Table) -> str:
    rows = [
        [escape_markdown(name) for name in table.header],
        [":--"] + ["--:"] * (len(table.header) - 1),
        *([_cell(cell, escape_markdown, "**{}**") for cell in row] for row in table.rows),
    ]
    lines = [f"### {escape_markdown(table.title)}", ""]
    lines += [f"| {' | '.join(row)} |" for row in rows]
    return "\n".join([*lines, "", *(f"- {escape_markdown(line)}" for line in table.remarks), ""])


def latex(table: Table) -> str:
    def escape_number(text: str) -> str:
        return escape_latex(text.replace("-", "−"))

    def heading(text: str) -> str:
        lines = [escape_latex(line) for line in wrap(text, 18).splitlines()]
        return r"\shortstack[r]{" + r"\\".join(lines) + "}" if len(lines) > 1 else "".join(lines)

    def row(name: Cell, *numbers: Cell) -> str:
        cells = [_cell(name, escape_latex, "{}")]
        cells += [_cell(cell, escape_number, r"\textbf{{{}}}", r"{{\tiny {}}}") for cell in numbers]
        return " & ".join(cells) + r" \\"

    return "\n".join(
        [
            r"% Needs \usepackage{booktabs,graphicx}.",
            r"\begin{table*}[tp]",
            r"\centering",
            rf"\caption{{{escape_latex(table.title)}.}}",
            rf"\label{{tab:{table.name}}}",
            r"\scriptsize",
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{l{'r' * (len(table.header) - 1)}}}",
            r"\toprule",
            " & ".join(map(heading, table.header)) + r" \\",
            r"\midrule",
            *(row(*cells) for cells in table.rows),
            r"\bottomrule",
            r"\end{tabular}}",
            r"\par\smallskip\raggedright",
            *map(escape_latex, table.remarks),
            r"\end{table*}",
            "",
        ]
    )


def plain(table: Table) -> str:
    rows = [[_cell(cell, one_line, "{}") for cell in row] for row in table.rows]
    body = pd.DataFrame(rows, columns=table.header).to_string(index=False)
    return "\n".join([one_line(table.title), body, "", *map(one_line, table.remarks)])


def csv(frame: pd.DataFrame) -> str:
    """At full precision. Text that a spreadsheet would run as a formula gets an apostrophe."""

    def guard(value: object) -> object:
        is_formula = isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r"))
        return f"'{value}" if is_formula else value

    return str(frame.map(guard).to_csv(index=False, lineterminator="\n"))
