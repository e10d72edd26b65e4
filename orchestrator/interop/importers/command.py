"""Reads a command line as it is pasted from a terminal, a log, a script or a forum."""

import re
import shlex
from dataclasses import dataclass, field
from typing import Literal

from orchestrator.core.errors import InputError
from orchestrator.recipe.document import shorten

MAX_LENGTH = 2**17
Tool = Literal["trtexec", "polygraphy"]
_USAGE = 'Give the whole command in quotes: trt-recipe import "trtexec --onnx=model.onnx --fp16".'
_PROGRAM = re.compile(r"(?!-)(?:.*[/\\])?(trtexec|polygraphy)(?:\.exe)?", re.IGNORECASE)
_FLAG = re.compile(r"--?[A-Za-z]")
_TYPOGRAPHY = str.maketrans("\u201c\u201d\u2018\u2019\xa0", "\"\"'' ", "\u200b\ufeff")


@dataclass(eq=False)
class Flag:
    name: str
    values: list[str] = field(default_factory=list)
    """What follows `=`, and the words up to the next flag."""

    @property
    def value(self) -> str:
        if len(self.values) != 1 or not self.values[0]:
            raise self.error("needs exactly one value", "Put a value that has spaces in quotes.")
        return self.values[0]

    def error(self, problem: str, fix: str) -> InputError:
        return InputError(f"{self}: {problem}.", fix)

    def __str__(self) -> str:
        return shorten(
            f"{self.name}={self.values[0]}" if len(self.values) == 1 else " ".join([self.name, *self.values])
        )


@dataclass(frozen=True)
class Command:
    tool: Tool
    words: list[str]
    """The arguments before the first flag."""
    flags: list[Flag]
    text: str


def parse_command(text: str) -> Command:
    words = _split(text)
    starts = [(index, match[1].lower()) for index, word in enumerate(words) if (match := _PROGRAM.fullmatch(word))]
    if not starts and not any(word.startswith("--onnx=") for word in words):
        raise InputError(f"{shorten(text)!r} is not a trtexec or polygraphy command.", _USAGE)
    # What comes before the program is a prompt, `sudo`, `docker run` or the start of trtexec's own log line.
    start, program = starts[0] if starts else (-1, "trtexec")
    tool: Tool = "trtexec" if program == "trtexec" else "polygraphy"
    arguments = words[start + 1 :]
    end = next((index for index, word in enumerate(arguments) if re.match(r"\d?[<>]|[|&;#]", word)), len(arguments))
    if len(starts) > 1 and any(_FLAG.match(word) for word in words[starts[-1][0] :]):
        raise InputError("This holds several commands.", "Import one at a time.")
    leading, flags = _group(arguments[:end])
    return Command(tool, leading, flags, shlex.join([tool, *arguments[:end]]))


def _split(text: str) -> list[str]:
    if len(text) > MAX_LENGTH:
        raise InputError(f"The command is longer than the limit of {MAX_LENGTH:,} characters.", _USAGE)
    # sh, cmd and PowerShell each continue a line in their own way.
    text = re.sub(r"[\\^`][ \t]{0,80}\r?\n|\s\\(?=\s)", " ", text.translate(_TYPOGRAPHY))
    text = re.sub(r"(?<!\S)[\u2013\u2014]-?", "--", text)
    if stray := next((char for char in text if not char.isprintable() and char not in "\t\r\n"), None):
        raise InputError(f"The command holds the unprintable character U+{ord(stray):04X}.", "Delete it.")
    # A backslash escapes only what a shell would need escaped, so that Windows paths keep theirs.
    # NUL stands in for an escaped space until the words are split.
    lexer = shlex.shlex(re.sub(r"\\([*\[\]()])", r"\1", text.replace("\\ ", "\0")), posix=True, punctuation_chars="|&;")
    lexer.whitespace_split, lexer.commenters, lexer.escape = True, "", ""
    try:
        return [re.sub(r"[\t\r\n\0]", " ", word) for word in lexer]
    except ValueError:
        raise InputError("The command has a quote that is never closed.", _USAGE) from None


def _group(arguments: list[str]) -> tuple[list[str], list[Flag]]:
    leading: list[str] = []
    flags: list[Flag] = []
    for word in arguments:
        if _FLAG.match(word):
            name, equals, value = word.partition("=")
            flags.append(Flag(name, [value] if equals else []))
        else:
            (flags[-1].values if flags else leading).append(word)
    return leading, flags
