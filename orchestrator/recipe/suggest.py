"""Guesses at what a mistyped word was meant to be."""

from collections.abc import Iterable


def nearest(word: str, choices: Iterable[str], most: int = 1) -> list[str]:
    import difflib  # only a mistake needs it

    return difflib.get_close_matches(word[:100].lower(), list(choices), n=most)
