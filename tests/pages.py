"""A report, as its tags and its text."""

import re
from html.parser import HTMLParser


class Page(HTMLParser):
    def __init__(self, run):
        super().__init__()
        self.tags, self.attributes, self.text = [], set(), ""
        self.source = (run / "report.html").read_text()
        self.feed(self.source)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes |= {name for name, _ in attributes}

    def handle_data(self, data):
        self.text += data

    def assert_self_contained(self):
        assert not {"script", "link", "img"} & set(self.tags)
        assert not {"src", "href", "onerror"} & self.attributes
        assert not re.search(r"url\(|@import|\bnan\b", self.source)
