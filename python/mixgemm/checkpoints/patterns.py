"""Matching layer names against a config's regular expressions.

A config may have a rule for each of tens of thousands of layers, so trying every rule on every
name takes quadratic time. Most rules start with plain text and wildcards. A trie of those starts
narrows a name down to the few rules that can match it, and only those are run.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from mixgemm.checkpoints.config import Settings

_ANY_CHARACTER, _ANY_TEXT = "any character", "any text"
# One of: ".*", ".", an escaped symbol or a plain character, with no quantifier after it.
_STEP = re.compile(r"(\.\*\??|\.|\\\W|[\w /:-])(?![*+?{])")
_ESCAPE_OR_SIMPLE_GROUP = re.compile(r"\\.|\((?:\\.|[^()\[\\])*\)", re.DOTALL)


@dataclass(eq=False)
class _Node:
    repeats: bool = False  # It was reached by ".*", so it stays active on any character.
    children: dict[str, "_Node"] = field(default_factory=dict)
    rules: list[int] = field(default_factory=list)


class Patterns:
    """Regular expressions that match from the start of a name, as `re.match` does."""

    def __init__(self, patterns: Iterable[str], settings: Settings, what: str) -> None:
        self._compiled: list[re.Pattern[str]] = []
        self._root = _Node()
        for index, pattern in enumerate(patterns):
            try:
                self._compiled.append(re.compile(pattern))
            except (re.error, RecursionError, OverflowError) as error:
                raise settings.error(f"{what} {pattern!r} is invalid: {error}") from error
            node = self._root
            for step in _leading_steps(self._compiled[-1]):
                node = node.children.setdefault(step, _Node(repeats=step == _ANY_TEXT))
            node.rules.append(index)

    def matching(self, name: str) -> list[int]:
        """The indices of the patterns that match `name`, in order."""
        reached = active = _with_empty_matches({self._root})
        for character in name:
            following = {node for node in active if node.repeats}
            for step in (character, _ANY_CHARACTER):
                following.update(n.children[step] for n in active if step in n.children)
            active = _with_empty_matches(following)
            if not active:
                break
            reached = reached | active
        candidates = sorted(index for node in reached for index in node.rules)
        return [index for index in candidates if self._compiled[index].match(name)]


def _with_empty_matches(nodes: set[_Node]) -> set[_Node]:
    return nodes | {node.children[_ANY_TEXT] for node in nodes if _ANY_TEXT in node.children}


def _leading_steps(compiled: re.Pattern[str]) -> list[str]:
    """What the start of every match must look like; empty where that is not simple to tell."""
    pattern = compiled.pattern.removeprefix("^")
    has_alternatives = "|" in pattern and (
        "[" in pattern or "|" in _ESCAPE_OR_SIMPLE_GROUP.sub("", pattern)
    )
    if has_alternatives or compiled.flags != re.UNICODE or "(?#" in pattern:
        return []
    steps: list[str] = []
    position = 0
    while match := _STEP.match(pattern, position):
        text, position = match[0], match.end()
        step = _ANY_TEXT if text.startswith(".*") else _ANY_CHARACTER if text == "." else text[-1]
        if step != _ANY_TEXT or steps[-1:] != [_ANY_TEXT]:
            steps.append(step)
    return steps
