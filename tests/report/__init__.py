"""Read a report as a browser would."""

import base64
from html.parser import HTMLParser
from xml.etree import ElementTree


class Page(HTMLParser):
    """`tables` and `plots` are by caption, and `texts` has the text of each element by its tag."""

    def __init__(self, path):
        super().__init__()
        self.tables, self.plots, self.texts, self.links, self._open = {}, {}, {}, [], []
        self.feed(path.read_text("utf-8"))
        assert not self._open

    def handle_starttag(self, tag, attributes):
        attributes = dict(attributes)
        self.links += [attributes[name] for name in ("src", "href") if name in attributes]
        if tag == "img":
            svg = base64.b64decode(attributes["src"].removeprefix("data:image/svg+xml;base64,"))
            self.plots[attributes["alt"]] = {text.strip() for text in ElementTree.fromstring(svg).itertext()}
        elif tag != "meta":
            self._open.append((tag, []))
        if tag == "table":
            self._rows = self.tables.setdefault(self.texts["figcaption"][-1], [])
        elif tag == "tr":
            self._rows.append([])

    def handle_data(self, data):
        for _, pieces in self._open:
            pieces.append(data)

    def handle_endtag(self, tag):
        opened, pieces = self._open.pop()
        assert opened == tag
        self.texts.setdefault(tag, []).append("".join(pieces).strip())
        if tag in ("td", "th"):
            self._rows[-1].append(self.texts[tag][-1])

    @property
    def text(self):
        return self.texts["main"][0]

    @property
    def sections(self):
        return self.texts["h2"][1:]

    def table(self, words):
        (rows,) = (rows for caption, rows in self.tables.items() if words in caption)
        return rows


def figures(cell):
    """The numbers in a cell such as `1,234.5 [1,230.0, 1,239.0]` or `12%`."""
    return [float(word.strip("[],%").replace(",", "")) for word in cell.split()]


def written(subject, folder, **options):
    subject.report(folder / "report.html", **options)
    return Page(folder / "report.html")
