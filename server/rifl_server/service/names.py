"""Names as people read them."""

import re
import unicodedata
from functools import lru_cache

# Small Cyrillic and Greek letters that look like Latin ones, or whose capitals do.
_LOOK_ALIKES = str.maketrans("авекмнорстухіјѕαβεζηικμνορτυχ", "abekmhopctyxijsabezhikmnoptyx")
_ACCENTS_AND_APOSTROPHES = re.compile("[\u02b9-\u02bf\u0300-\u036f]")


@lru_cache(maxsize=4096)
def plain(name: str) -> str:
    """Without case, accents, spacing or punctuation. Numbers stay apart, so "1-12" is not "11-2"."""
    folded = _ACCENTS_AND_APOSTROPHES.sub("", unicodedata.normalize("NFKD", name).casefold())
    spaced = "".join(c if unicodedata.category(c)[0] in "LMN" else " " for c in folded)
    return re.sub(r"(?<!\d) | (?!\d)", "", " ".join(spaced.split())).translate(_LOOK_ALIKES)


@lru_cache(maxsize=4096)
def in_order(name: str) -> tuple[tuple[str | int, ...], str]:
    """A sort key that puts "Hospital 2" before "Hospital 19"."""
    parts = re.split(r"([0-9]+)", unicodedata.normalize("NFKD", name).casefold())
    return tuple(int(part) if at % 2 else part for at, part in enumerate(parts)), name
