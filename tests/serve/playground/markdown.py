"""Markdown as the page shows it, and as GitHub's cmark-gfm does, which shares no code with the server's parser."""

import random
import re
from html.parser import HTMLParser

import cmarkgfm
from cmarkgfm.cmark import Options

SAMPLES = [
    "**a *b* c** ~~d~~ `*e*` ***f*** *g **h***",
    "snake_case_name, 2 * 3 * 4, \\*x\\*, **open",
    "**Note:** a\r\nb",
    "Code:\n\n    x = a*b*2\n\nand \\[ a*b \\]",
    "the <br> tag, <b>a</b> &amp; &copy; &#35; &nope;",
    "- a\n\t- b\n\t\t1. c\n- d",
    "3. a\n\n4. b\n   ```py\n   a\n\n   # b\n   ```",
    "0. a\n1) b",
    "> a\nlazy\n\n---\nTitle\n=====\n## Two\n###### Six",
    "a | b | c\n:--|--:|:-:\n1\\|2 | `3`\n| | x | y \\| |",
    '[a][one] <https://links.invalid/b>\n\n[one]: https://links.invalid/a "A"',
    "See [the guide](docs/guide.md) and https://links.invalid/c。次",
]
_WORDS = (
    *("tea", "2", "a*b*2", "snake_case", "5 < 6 > 4", "$3", "茶。", "é", "😀", "(so)", '"q"', "it's", "#1", "-"),
    *("<br>", "</div>", "&amp;", "&lt;", "&#35;", "R&D", "\\*", "\\[ x \\]", "C:\\dir", "*", "_", "2~5", "[x]", "1."),
    *("`a*b`", "`` ` ``", "`<i>`", "<https://links.invalid/a>", "https://links.invalid/b_c", "[r](../up.md)"),
    *("[a](https://links.invalid/a_(b))", '[*a*](https://links.invalid/?a=1&b=2 "T")', "[m](mailto:a@links.invalid)"),
)
_SHOW = """async (texts) => {
    const { Markdown } = await import(`/playground/${document.documentElement.dataset.version}/markdown.js`);
    async function show(text) {
        const [markdown, size] = [new Markdown(), text.length > 2000 ? 1000 : 3];
        for (let at = 0; at < text.length; at += size) markdown.append(text.slice(at, at + size));
        const growing = markdown.element.textContent;
        await markdown.finish(text);
        for (const extra of markdown.element.querySelectorAll("figcaption")) extra.remove();
        return [growing, markdown.element.innerHTML];
    }
    return Promise.all(texts.map(show));
}"""


def generated(seed):
    """An answer made of the blocks and marks that models write, nested, and with marks that are left open.

    It avoids two cases in which the parsers differ but lose no word: `~~~a~~`, and a rule in a list's item.
    """
    chance = random.Random(seed)

    def some(make, most):
        return [make() for _ in range(chance.randint(1, most))]

    def span():
        mark = chance.choice(["", "", "", "*", "**", "_", "__", "***", "~~"])
        return mark + " ".join(some(lambda: chance.choice(_WORDS), 2)) + mark

    def line():
        return "so " + " ".join(some(span, 3))

    def within(first, rest, depth):
        return first + blocks(depth + 1).replace("\n", f"\n{rest}")

    def block(depth):
        match chance.randrange(9 if depth < 2 else 6):
            case 0 | 1:
                return chance.choice(["\n", "  \n", "\\\n"]).join(some(line, 2))
            case 2:
                headings = [f"{'#' * chance.randint(1, 6)} {line()}", f"{line()}\n==="]
                return chance.choice(headings if depth else [*headings, "***"])
            case 3:
                fence = chance.choice(["```", "~~~", "````"])
                return f"{fence}{chance.choice(['', 'py'])}\n{line()}\n\n\t{line()}\n{fence}"
            case 4:
                return f"{line()}\n\n    {line()}"
            case 5:
                rows = [f"| {span()} | {span()} |" for _ in range(3)]
                return "\n".join([rows[0], f"|{chance.choice(['---', ':-', '-:', ':-:'])}|---|", *rows[1:]])
            case 6:
                return within("> ", "> ", depth)
            case _:
                marker = chance.choice(["- ", "* ", "1. ", "12) "])
                return chance.choice(["\n", "\n\n"]).join(some(lambda: within(marker, " " * len(marker), depth), 3))

    def blocks(depth):
        return "\n\n".join(some(lambda: block(depth), 1 if depth and chance.random() < 0.6 else 3))

    return blocks(0).replace("\n", chance.choice(["\n", "\n", "\r\n"]))


def shown(page, texts):
    """The page's HTML for each text, by its `evaluate`. Each text is streamed in, and must be whole while it grows."""
    growing, html = zip(*page.evaluate(_SHOW, texts), strict=True)
    assert list(growing) == texts
    return html


def differences(page, texts):
    """Each text that the page shows otherwise than cmark-gfm, with both outlines."""
    outlines = zip(texts, map(_Page.outline, shown(page, texts)), map(_reference, texts), strict=True)
    return [(text, ours, theirs) for text, ours, theirs in outlines if ours != theirs]


def _reference(text):
    # The page shows HTML as text. cmark-gfm has no such option, so it is given another mark in place of a tag's `<`.
    text = re.sub(r"<(?=/?\w+>)", "«", text)
    options = Options.CMARK_OPT_STRIKETHROUGH_DOUBLE_TILDE
    html = cmarkgfm.markdown_to_html_with_extensions(text, options, ["table", "strikethrough"])
    return _Reference.outline(html).replace("«", "<")


class _Outline(HTMLParser):
    """HTML as one line, with only what a reader can tell apart. A bare address counts as text, linked or not."""

    @classmethod
    def outline(cls, html):
        parser = cls()
        parser.found, parser.open = "", []
        parser.feed(html.replace("\r\n", "\n").replace(" />", ">"))
        found = re.sub(r"⟦a (\S+)⟧\1⟦/⟧", r"\1", parser.found)
        return re.sub(r"\n*(⟦(?:/block|p|ul|ol|li|h\d|hr|pre|blockquote|t\w+)\b[^⟧]*⟧)\n*", r"\1", found)

    def handle_starttag(self, tag, attributes):
        given = dict(attributes)
        start, end = self.marks(tag, given)
        self.found += start
        if tag not in ("br", "hr"):
            self.open.append(end)

    def handle_endtag(self, tag):
        self.found += self.open.pop()

    def handle_data(self, data):
        self.found += data

    def marks(self, tag, given):
        name = " ".join(filter(None, [tag, *(given.get(key) for key in ("href", "start", "align"))]))
        return f"⟦{name}⟧", "⟦/⟧" if tag in ("a", "em", "strong", "del", "code") else "⟦/block⟧"


class _Page(_Outline):
    def marks(self, tag, given):
        if tag in ("div", "figure", "span"):
            return "", ""
        if tag == "br":
            return "\n", ""
        return super().marks({"s": "del"}.get(tag, tag), {**given, "align": given.get("class")})


class _Reference(_Outline):
    """With the page's own rules: its title is the h1, and a link that leads nowhere shows its address."""

    def handle_endtag(self, tag):
        self.found = self.found.removesuffix("\n") if tag == "code" else self.found
        super().handle_endtag(tag)

    def marks(self, tag, given):
        if tag == "br":
            return "", ""  # A line end follows it, and the page shows every line end.
        if tag == "a" and not given["href"].startswith(("https:", "mailto:")):
            return "", f" ({given['href']})"
        return super().marks(f"h{min(int(tag[1]) + 1, 6)}" if re.fullmatch(r"h\d", tag) else tag, given)
