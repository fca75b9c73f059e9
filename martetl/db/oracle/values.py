"""Which values Oracle would change or refuse. Each test looks at a whole column at once where it can."""

from collections.abc import Sequence
from decimal import Decimal
from typing import Any

from martetl.db.oracle.column_types import TEXT_BYTES, family
from martetl.db.types import Column, Kind

_CODECS = {"AL32UTF8": None, "UTF8": None, "JA16SJIS": "shift_jis", "JA16SJISTILDE": "cp932", "JA16EUC": "euc_jp"}
_CODECS |= {"ZHS16GBK": "gbk", "ZHT16MSWIN950": "cp950", "KO16MSWIN949": "cp949"}

EMPTY_TEXT = 'is the empty string, which Oracle would store as NULL. Set `mart.empty_strings = "null"` to allow that'


def codec_of(character_set: str) -> str | None:
    """The codec for what a database's character set can hold, or None if that is all of Unicode."""
    if "MSWIN125" in character_set:
        return f"cp{character_set[-4:]}"
    if "ISO8859P" in character_set:
        return f"iso8859-{character_set.partition('ISO8859P')[2]}"
    return _CODECS.get(character_set, "ascii")


def encodes(texts: Sequence[str | None], codec: str) -> bool:
    try:
        "".join(filter(None, texts)).encode(codec)
    except UnicodeEncodeError:
        return False
    return True


def is_exact_number(value: Any) -> bool:
    """A NUMBER is 20 digits in base 100, so it holds 39 or 40 decimal ones by where the point falls."""
    number = Decimal(str(value))
    if not number.is_finite():
        return False
    digits = len("".join(map(str, number.as_tuple().digits)).rstrip("0"))
    return not digits or (digits <= 39 + number.adjusted() % 2 and -130 <= number.adjusted() < 126)


def misfit(target: Column, value: Any) -> str | None:
    """Why the column `target` cannot hold `value`, as the end of a sentence about the value."""
    if target.kind in (Kind.INTEGER, Kind.DECIMAL) and isinstance(value, int | Decimal | float):
        whole = None if target.size is None else target.size - (target.scale or 0)
        if not isinstance(value, bool) and not is_exact_number(value):
            return f"is {value}, which Oracle's NUMBER cannot hold exactly"
        if whole is not None and abs(value) >= 10**whole:
            return f"is {value}, which is too large for {target.native}"
    elif isinstance(value, str | bytes) and family(target.native) in ("VARCHAR2", "CHAR", "NVARCHAR2", "RAW"):
        length = len(value.encode() if isinstance(value, str) else value)
        if length > TEXT_BYTES or (length if "BYTE" in target.native else len(value)) > (target.size or TEXT_BYTES):
            wider = f'columns = {{ {target.name} = "{"clob" if isinstance(value, str) else "blob"}" }}'
            return f"has {length} bytes, too many for {target.native}. Declare a wider type, such as {wider}"
    return None
