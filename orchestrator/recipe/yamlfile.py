"""Parses YAML within limits. Nothing is constructed but text, lists and mappings, so no tag can run code."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from orchestrator.recipe.document import Fault, KeyPath, Node, Place, refusal
from orchestrator.recipe.textfile import display, read_text

MAX_BYTES = 2**20
MAX_DEPTH = 32
_VALUES_PER_MIB = 100_000
_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_TAG = "tag:yaml.org,2002:"
_PLAIN_TAGS = {None, "!", *(_TAG + kind for kind in ("str", "int", "float", "bool", "null", "map", "seq"))}
_CURLY_QUOTED = re.compile("[\u201c\u201e\u2018](.*)[\u201d\u201c\u2019]")
_NUMBER = re.compile(r"[-+]?([0-9]{1,30}\.?[0-9]{0,30}|\.[0-9]{1,30})([eE][-+]?[0-9]{1,3})?")
_SYNTAX_HINTS = {
    r"^ *\t": "This line is indented with a tab and others with spaces. Indent with spaces.",
    r"^```": "Remove the lines of ``` that came with the pasted text.",
    r"^(<<<<<<<|=======|>>>>>>>)": "Resolve the merge conflict.",
    r'"[^"]*\\': "Inside double quotes a backslash starts an escape. Use single quotes, or / in paths.",
    r"(^|[\s\[{,])\*": 'A value that starts with * needs quotes, as in "*" or "*.npz".',
    r"\$\{|\{(output|python)\}": 'Inside [] and {}, a value with braces needs quotes, as in "${VAR}".',
    r"^\s*[\w-]+(:\S|\s*=)": "Write `key: value`, with a colon and a space.",
}


def read_yaml(path: Path, max_bytes: int = MAX_BYTES) -> Any:
    """A file as plain data. Keys are text, and so is any scalar that a number would not give back, such as `007`."""
    return _plain(read_document(path, max_bytes))


def read_document(path: Path, max_bytes: int = MAX_BYTES) -> Node:
    text = _tidy(read_text(path, max_bytes))
    return parse(text, Place(display(path), line=1, folder=path.parent), max_bytes)


def parse(text: str, origin: Place, max_bytes: int = MAX_BYTES) -> Node:
    """Lines are counted only where `origin` has one."""
    composer = _Composer(text, origin, _VALUES_PER_MIB * max_bytes // 2**20)
    try:
        return composer.document()
    except yaml.MarkedYAMLError as error:
        raise refusal(composer.syntax_fault(error)) from None
    except (yaml.YAMLError, ValueError, OverflowError) as error:
        raise refusal(Fault(origin, (), f"not valid YAML: {str(error).splitlines()[0]}.")) from None


def typed(text: str, *, lossy: bool = False) -> str | int | float | bool:
    """What an unquoted scalar means in YAML 1.2. Unless `lossy`, `10.10` and `007` stay text."""
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    if text.lower() in (".inf", "-.inf", ".nan"):
        return float(text.replace(".", ""))
    if not _NUMBER.fullmatch(text):
        return text
    number = int(text) if text.lstrip("+-").isdigit() else float(text)
    return number if lossy or str(number) == text.replace(".0e", "e") else text


def _plain(node: Node) -> Any:
    if isinstance(node.value, dict):
        return {key: _plain(child) for key, child in node.value.items()}
    if isinstance(node.value, list):
        return [_plain(child) for child in node.value]
    return None if node.null else node.value if node.quoted else typed(node.value)


def _tidy(text: str) -> str:
    """Mend white space that YAML refuses but that has only one meaning."""
    lines = [line.replace("\xa0", " ").rstrip() for line in text.split("\n")]
    lines = [line.lstrip() if line.lstrip().startswith("#") and "\t" in line else line for line in lines]
    if any(line.startswith(" ") and not line.lstrip().startswith("#") for line in lines):
        return "\n".join(lines)
    return "\n".join(re.sub(r"^\t+(-\t)?", lambda tabs: tabs[0].expandtabs(2), line) for line in lines)


def _too_deep(place: Place) -> Fault:
    return Fault(place, (), f"nesting deeper than the limit of {MAX_DEPTH} levels.", "Check the brackets.")


class _Anchor(NamedTuple):
    node: Node
    values: int
    depth: int


class _Composer:
    """Builds nodes from the parser's events, so that a limit stops the parse at the value that passes it."""

    def __init__(self, text: str, origin: Place, max_values: int) -> None:
        self._events: Iterator[Any] = self._parse(text)
        self._lines = text.split("\n")
        self._origin = origin
        self._max_values = max_values
        self._anchors: dict[str, _Anchor] = {}
        self._values = 0
        self._deepest = 0

    @staticmethod
    def _parse(text: str) -> Iterator[Any]:
        yield from yaml.parse(text, _LOADER)

    def document(self) -> Node:
        starts = (event for event in self._events if isinstance(event, yaml.DocumentStartEvent))
        documents = (self._node(next(self._events), ()) for _ in starts)
        filled = (node for node in documents if not node.empty)
        first, second = next(filled, Node("", self._origin)), next(filled, None)
        if second is not None:
            raise refusal(Fault(second.place, (), "a second YAML document starts here.", "Keep one in each file."))
        return first

    def syntax_fault(self, error: yaml.MarkedYAMLError) -> Fault:
        places = [self._place(mark) for mark in (error.problem_mark, error.context_mark) if mark] or [self._origin]
        if "nesting depth" in (error.problem or ""):  # the parser reads ahead, and can reach its own limit first
            return _too_deep(places[0])
        problem = f"not valid YAML: {' '.join(filter(None, (error.problem, error.context)))}"
        for place in places:
            for pattern, hint in _SYNTAX_HINTS.items():
                if re.search(pattern, place.text[:500]):
                    return Fault(place, (), f"{problem}.", hint)
        start = f" that starts on line {places[-1].line}" if places[-1] != places[0] else ""
        return Fault(places[0], (), f"{problem}{start}.", "Check the indentation, colons, brackets and quotes.")

    def _place(self, mark: Any) -> Place:
        if not self._origin.line:
            return self._origin
        index = min(mark.line, len(self._lines) - 1)
        return Place(self._origin.source, index + 1, self._lines[index], self._origin.folder)

    def _node(self, event: Any, keys: KeyPath) -> Node:
        place = self._place(event.start_mark)
        if isinstance(event, yaml.AliasEvent):
            return self._alias(str(event.anchor), place, keys)
        if event.tag not in _PLAIN_TAGS:
            tag = event.tag.replace(_TAG, "!!")
            raise refusal(Fault(place, keys, f"the YAML tag {tag!r} is not allowed.", "Remove it, or use quotes."))
        values, deepest, self._deepest = self._values, self._deepest, 0
        # Long text counts as several values, or aliases could multiply it without limit.
        self._count(1 + len(getattr(event, "value", "")) // 100, len(keys), place)
        if isinstance(event, yaml.ScalarEvent):
            curly = None if event.style else _CURLY_QUOTED.fullmatch(event.value)
            node = Node(
                curly[1] if curly else event.value, place, bool(curly or event.style or event.tag == _TAG + "str")
            )
        elif isinstance(event, yaml.SequenceStartEvent):
            node = Node([self._node(item, (*keys, index)) for index, item in enumerate(self._children())], place)
        else:
            node = Node(self._mapping(keys), place)
        if event.anchor:
            self._anchors[event.anchor] = _Anchor(node, self._values - values, self._deepest - len(keys))
        self._deepest = max(self._deepest, deepest)
        return node

    def _children(self) -> Iterator[Any]:
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            yield event

    def _mapping(self, keys: KeyPath) -> dict[str, Node]:
        entries: dict[str, Node] = {}
        for event in self._children():
            if isinstance(event, yaml.CollectionStartEvent) or not isinstance(
                (key := self._node(event, keys)).value, str
            ):
                raise refusal(Fault(self._place(event.start_mark), keys, "a key must be text.", "Put it in quotes."))
            name = str(key.value)
            if name in entries:
                first = entries[name].place.line
                problem = f"duplicate key, first given on line {first}." if first else "duplicate key."
                raise refusal(Fault(key.place, (*keys, name), problem, "Keep one of them, or join the two."))
            entries[name] = replace(self._node(next(self._events), (*keys, name)), place=key.place)
        for shared in entries.pop("<<").items if "<<" in entries else []:
            if not isinstance(shared.value, dict):
                raise refusal(Fault(shared.place, (*keys, "<<"), "only mappings can be merged.", "Write `<<: *name`."))
            for name, node in shared.value.items():
                entries.setdefault(name, node)
        return entries

    def _alias(self, name: str, place: Place, keys: KeyPath) -> Node:
        if name not in self._anchors:
            fix = "A value that starts with * needs quotes. An alias needs an anchor that ends before it."
            raise refusal(Fault(place, keys, f"the alias *{name} is undefined, or refers to itself.", fix))
        anchor = self._anchors[name]
        self._count(anchor.values, len(keys) + anchor.depth, place)
        return anchor.node

    def _count(self, values: int, depth: int, place: Place) -> None:
        self._values += values
        self._deepest = max(self._deepest, depth)
        if depth > MAX_DEPTH:
            raise refusal(_too_deep(place))
        if self._values > self._max_values:
            problem = f"more than the limit of {self._max_values:,} values, with aliases expanded."
            raise refusal(Fault(place, (), problem, "Use fewer aliases, and globs in place of long lists."))
