"""Users' names in figures: one line, of bounded width, and never an empty box."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from matplotlib import font_manager

FONT = "DejaVu Sans"  # ships with matplotlib, so figures look the same everywhere
_GOOD_FALLBACK = re.compile(r"SansCJK-Regular|HanSans|PingFang|Hiragino Sans|msyh\.|wqy", re.I)


@dataclass(frozen=True)
class Lettering:
    families: tuple[str, ...] = (FONT,)
    missing: frozenset[str] = frozenset()  # characters that none of the families has
    stand_ins: dict[str, str] = field(default_factory=dict)  # a run of those -> such as [1]

    @classmethod
    def covering(cls, names: Iterable[str]) -> "Lettering":
        """Installed fonts supply what ours lacks. What is still missing gets a number."""
        text = "\n".join(map(one_line, names))
        families, missing = [FONT], {character for character in text if not character.isascii()}
        missing -= _glyphs(font_manager.findfont(FONT), missing)
        # Listed afresh, because matplotlib's cache misses fonts installed after its first run.
        installed = font_manager.findSystemFonts() if missing else []
        for path in sorted(installed, key=lambda path: (not _GOOD_FALLBACK.search(path), path)):
            if missing and (found := _glyphs(path, missing)):
                font_manager.fontManager.addfont(path)
                families.append(font_manager.get_font(path).family_name)
                missing -= found
        runs = dict.fromkeys(_runs(frozenset(missing)).findall(text))
        numbers = {run: f"[{number}]" for number, run in enumerate(runs, start=1)}
        return cls(tuple(families), frozenset(missing), numbers)

    def spell(self, name: str) -> tuple[str, list[str]]:
        """The name as it can be drawn, and the parts of it that were replaced."""
        runs, text = _runs(self.missing), one_line(name)
        return runs.sub(lambda run: self.stand_ins[run[0]], text), runs.findall(text)


def one_line(name: str) -> str:
    return " ".join("".join(c if c.isprintable() else " " for c in name).split())


@cache
def _runs(characters: frozenset[str]) -> re.Pattern[str]:
    return re.compile(f"[{''.join(characters)}]+" if characters else "(?!)")


def _glyphs(path: str, wanted: set[str]) -> set[str]:
    try:
        font = font_manager.get_font(path)
    except (OSError, RuntimeError):
        return set()
    # Emoji fonts hold pictures, and a last-resort font has a box for every character.
    if not font.scalable or re.search("Emoji|LastResort", Path(path).name):
        return set()
    return {character for character in wanted if font.get_char_index(ord(character))}
