"""From a table's first lines: what separates its cells, and where its header is."""

import csv
import re
from collections import Counter

# Of two that fit equally well the earlier wins: commas and spaces also occur inside cells.
SEPARATORS = "\t;|, "
COMMENT = "# "

Rows = list[list[str]]


def find_layout(lines: list[str]) -> tuple[str, list[str], int, int]:
    """The separator, the names, the count of rows above the header, and that of lines up to its end."""
    separator = max(SEPARATORS, key=lambda separator: _fit(lines, separator))
    rows, ends = _split(lines, separator)
    top, names = find_header(rows)
    return separator, names, top, ends[top]


def _split(lines: list[str], separator: str) -> tuple[Rows, list[int]]:
    """The rows, and after how many lines each ends. A comment is an empty row, unless it is all names."""
    lines = [
        "\n" if line.startswith((COMMENT, "% ")) and (separator == " " or " " in line[2:].strip()) else line
        for line in lines
    ]
    if separator == " ":
        return [[word.strip('"') for word in line.split()] for line in lines], list(range(1, len(lines) + 1))
    csv.field_size_limit(max(sum(map(len, lines)), csv.field_size_limit()))
    reader = csv.reader(lines, delimiter=separator)
    parsed = [(row, reader.line_num) for row in reader]
    return [row for row, _ in parsed], [end for _, end in parsed]


def _filled(row: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in row)


def _usual_width(rows: Rows) -> tuple[int, float]:
    """The commonest number of cells in a row, and its share. Titles can outnumber a short table's rows."""
    widths = Counter(len(row) for row in reversed(rows) if _filled(row))
    shares = ((width, count / widths.total()) for width, count in widths.items())
    return max(shares, key=lambda usual: (usual[0] > 1 and usual[1] > 0.2, usual[1]), default=(0, 0))


def _fit(lines: list[str], separator: str) -> tuple[bool, bool, float]:
    rows = _split(lines, separator)[0]
    width, share = _usual_width(rows)
    if separator == " ":  # under a header of one word, the spaces are inside the cells
        return width > 1 and share > 0.7 and len(next(filter(None, rows))) > 1, False, share
    return width > 1 and share > 0.2, True, share


def find_header(rows: Rows) -> tuple[int, list[str]]:
    """Its place and its names."""
    width = _usual_width(rows)[0]
    top = start = _first_full_row(rows, width)
    if top and len(above := rows[top - 1]) == width - 1 > 1:
        if not any(row[-1].strip() for row in rows if len(row) == width):  # a separator ends each row
            return top - 1, [*above, ""]
        if rows[top][0] == "1":  # R names no column of row numbers
            return top - 1, ["", *above]
    while start and _filled(rows[start - 1]) > 1:
        start -= 1
    # One short row is a title. Several, or a longer one, belong to the table, which may then be ragged.
    top = start if top - start > 1 or len(rows[start]) > width else top
    return top, [re.sub(f"^{COMMENT}", "", name) for name in rows[top]]


def _first_full_row(rows: Rows, width: int) -> int:
    """Of the table's width, and mostly filled: a spreadsheet pads its titles with blanks."""
    filled = {at: [bool(cell.strip()) for cell in row] for at, row in enumerate(rows) if len(row) == width}
    used = [place for place in range(width) if any(row[place] for row in filled.values())]
    for number, row in filled.items():
        cells = [row[place] for place in used]
        if sum(cells) > len(cells) / 2 or cells == [False, True]:  # pandas leaves its index unnamed
            return number
    raise ValueError("it has no header row" if used else "it is empty")
