"""The ways in which programs respell a whole number that is an id: 95.0 for 95, and 1e+05 for 100000."""

from decimal import Decimal

import pyarrow as pa
import pyarrow.compute as pc

from vecformer_cli.tables import Table
from vecformer_cli.tables.cells import any_match, as_text

type Ids = pa.Array | pa.ChunkedArray

_ZERO_DECIMALS = r"^(-?(?:0|[1-9]\d*))[.,]0+$"
_EXPONENT = r"^-?\d(([.,]\d+)?[eE]\+|[.,]\d+E)\d\d?$"  # 1e5 and 12E4 are codes, which no program writes
_FRACTION = r"^-?\d+[.,]\d*[1-9]\d*$"
EXCEL_ROUNDS_FROM = 12  # digits


def as_whole_numbers(ids: Ids) -> pa.Array:
    """The ids as text, with those that are whole numbers in plain digits. 007 is not 7."""
    text = as_text(ids.combine_chunks() if isinstance(ids, pa.ChunkedArray) else ids)
    if not any_match(text, r"^-?\d+[.,eE]"):
        return text
    text = pc.replace_substring_regex(text, _ZERO_DECIMALS, r"\1")
    has_exponent = pc.match_substring_regex(text, _EXPONENT).fill_null(False)
    spelt_out = [
        str(int(number)) if (number := Decimal(cell.replace(",", "."))) == int(number) else cell
        for cell in text.filter(has_exponent).to_pylist()
    ]
    return pc.replace_with_mask(text, has_exponent, pa.array(spelt_out, text.type))


def merged(ids: pa.Array) -> pa.Array:
    """The same, unless the decimals are part of the names, as among the sections 2, 2.0 and 2.1."""
    text = as_text(ids)
    return text if any_match(text, _FRACTION) else as_whole_numbers(text)


def require_all_digits(table: Table, place: int) -> None:
    """Rounded ids cannot be told apart, nor matched with those that are whole."""
    ids = pc.unique(table.columns[place]).drop_null()
    if pa.types.is_floating(ids.type):
        is_rounded = pc.greater_equal(pc.abs(ids), 2.0 ** (24 if ids.type == pa.float32() else 53))
    elif ids.type == pa.large_string():
        is_rounded = _seem_rounded(ids)
    else:
        return
    if len(rounded := ids.filter(is_rounded)):
        raise table.fault(
            pc.index(table.columns[place], rounded[0]).as_py(),
            f"the id '{rounded[0]}' in '{table.names[place]}' has lost digits, as a long number does in a "
            "spreadsheet or a float. Export the ids again, as text",
        )


def _seem_rounded(ids: pa.Array) -> pa.Array:
    whole = as_whole_numbers(ids)
    is_respelt = pc.not_equal(whole, ids).to_numpy(zero_copy_only=False)
    if not is_respelt.any():
        return pa.array(is_respelt)
    digits = (pc.replace_substring_regex(text, r"[eE].*|\D", "") for text in (ids, whole))
    written, meant = (pc.utf8_length(each).to_numpy() for each in digits)
    # R writes 123000000 as 1.23e+08, but only beside other ids of that length which are in full.
    is_padded = is_respelt & (meant > meant[written >= meant].max(initial=0))
    is_beyond_floats = pc.greater(pc.utf8_lpad(pc.utf8_ltrim(whole, "-"), 101, "0"), f"{2**53:0101}")
    is_cut = is_padded & ((written > 2) | (meant >= EXCEL_ROUNDS_FROM))
    return pa.array(is_cut | (is_respelt & is_beyond_floats.to_numpy(zero_copy_only=False)))
