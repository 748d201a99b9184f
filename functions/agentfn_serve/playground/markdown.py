"""CommonMark with tables, as a tree of elements. The page builds those one by one, and never parses HTML."""

from typing import Any

from markdown_it import MarkdownIt
from markdown_it.token import Token

Node = str | list[Any]
"""Text, or a tag, its attributes, and then its children."""

_DEEPEST = 40
_PARSER = MarkdownIt("commonmark", {"html": False, "maxNesting": _DEEPEST}).enable(["table", "strikethrough"])


class _TooDeep(Exception):
    """The parser leaves out whatever lies deeper than its limit."""


def tree(text: str) -> list[Node] | None:
    """`None` for text that is nested too deeply to be shown in full."""
    try:
        return _nodes(_PARSER.parse(text))
    except _TooDeep:
        return None


def _nodes(tokens: list[Token]) -> list[Node]:
    open_nodes: list[list[Any]] = [[]]
    for token in tokens:
        if len(open_nodes) >= _DEEPEST - 1:
            raise _TooDeep
        if token.hidden:  # The paragraphs of a tight list.
            continue
        if token.nesting > 0:
            open_nodes[-1].append(element := [token.tag, token.attrs])
            open_nodes.append(element)
        elif token.nesting < 0:
            open_nodes.pop()
        else:
            open_nodes[-1] += _leaf(token)
    return open_nodes[0]


def _leaf(token: Token) -> list[Node]:
    match token.type:
        case "inline":
            return _nodes(token.children or [])
        case "image":
            return [["img", token.attrs, *_nodes(token.children or [])]]
        case "fence" | "code_block":
            return [["pre", {"language": "".join(token.info.split()[:1])}, token.content.removesuffix("\n")]]
        case "code_inline":
            return [["code", {}, token.content]]
        case "softbreak" | "hardbreak" | "hr":
            return [[token.tag, {}]]
        case _:
            return [token.content]
