"""CommonMark with tables, as a tree of elements. The page builds those one by one, and never parses HTML.

The specifications drop two things that a model wrote, and this keeps them: a row's cells past the header's last, and a
link's definition that nothing uses.
"""

from typing import Any

from markdown_it import MarkdownIt
from markdown_it.rules_block import StateBlock
from markdown_it.rules_block.table import escapedSplit, getLine, table
from markdown_it.token import Token

Node = str | list[Any]
"""Text, or a tag, its attributes, and then its children."""

_DEEPEST = 40
_OPTIONS = {"html": False, "maxNesting": _DEEPEST, "inline_definitions": True, "store_labels": True}


class _TooDeep(Exception):
    """The parser leaves out whatever lies deeper than its limit."""


def _whole_table(state: StateBlock, start: int, end: int, silent: bool) -> bool:
    """A table that keeps all of a row that is too long, as a `|` in a cell's text makes it."""
    first = len(state.tokens)
    if not table(state, start, end, silent):
        return False
    rows: dict[int, list[Token]] = {}
    for token in state.tokens[first:]:
        if token.type == "inline" and token.map:
            rows.setdefault(token.map[0], []).append(token)
    for line, cells in rows.items():
        pieces = escapedSplit(getLine(state, line).strip().removeprefix("|"))
        if len(pieces := pieces if pieces[-1] else pieces[:-1]) > len(cells):
            for cell, content in zip(cells, _joined(pieces, len(cells)), strict=True):
                cell.content = content
    return True


def _joined(pieces: list[str], count: int) -> list[str]:
    """`count` cells. A `|` between backticks is text, and if there are still too many, the last cell takes the rest."""
    cells, in_code = list[list[str]](), False
    for index, piece in enumerate(pieces):
        can_spare = len(pieces) - index > count - len(cells)
        if len(cells) == count or (in_code and can_spare):
            cells[-1].append(piece)
        else:
            cells.append([piece])
        in_code ^= piece.count("`") % 2 == 1
    return ["|".join(cell).strip() for cell in cells]


_PARSER = MarkdownIt("commonmark", _OPTIONS).enable(["table", "strikethrough"])
_PARSER.block.ruler.at("table", _whole_table, {"alt": ["paragraph", "reference"]})


def tree(text: str) -> list[Node] | None:
    """`None` for text that is nested too deeply to be shown in full."""
    tokens = _PARSER.parse(text)
    used = {inner.meta.get("label") for token in tokens for inner in token.children or ()}
    for token in tokens:
        if token.type == "definition":
            token.hidden = token.meta["id"] in used
            used.discard(token.meta["id"])  # Links use only the first definition of a label.
    try:
        return _nodes(tokens)
    except _TooDeep:
        return None


def _nodes(tokens: list[Token]) -> list[Node]:
    open_nodes: list[list[Any]] = [[]]
    for token in tokens:
        if len(open_nodes) >= _DEEPEST - 1:
            raise _TooDeep
        if token.hidden:  # The paragraphs of a tight list, and the definitions that links use.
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
            return [["pre", {"language": token.info.strip()}, token.content.removesuffix("\n")]]
        case "definition":
            label, url, title = (token.meta[name] for name in ("label", "url", "title"))
            return [["p", {}, f"[{label}]: {_PARSER.normalizeLinkText(url)} {title}".rstrip()]]
        case "code_inline":
            return [["code", {}, token.content]]
        case "softbreak" | "hardbreak" | "hr":
            return [[token.tag, {}]]
        case _:
            return [token.content]
