"""The links of the book: in the notebooks and the README, and in the site that `make docs` builds."""

import json
import re
from html.parser import HTMLParser
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest

ROOT = Path(__file__).resolve().parents[2]
SITE = ROOT / "_docs"
NOTEBOOKS = sorted(path for path in (ROOT / "nbs").rglob("*.ipynb") if ".ipynb_checkpoints" not in path.parts)


def prose(path):
    """The Markdown of a file or a notebook, computed tables included, without its code."""
    text = path.read_text("utf-8")
    if path.suffix == ".ipynb":
        cells = json.loads(text)["cells"]
        parts = [cell["source"] for cell in cells if cell["cell_type"] == "markdown"]
        parts += [out.get("data", {}).get("text/markdown", "") for cell in cells for out in cell.get("outputs", [])]
        text = "\n".join(map("".join, parts))
    return re.sub(r"```.*?```|`[^`\n]*`", "", text, flags=re.DOTALL)


def leads_somewhere(path, link):
    url = urlsplit(link)
    target = path.parent / url.path if url.path else path
    if url.scheme or not url.fragment:
        return url.scheme or target.exists()
    headings = re.findall(r"^#+ (.*)", prose(target), re.MULTILINE) if target.exists() else []
    return url.fragment in {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_links_in_the_notebooks_and_the_readme():
    paths = [ROOT / "README.md", *NOTEBOOKS]
    links = [(path, link) for path in paths for link in re.findall(r"\]\(([^)\s]+)\)", prose(path))]
    assert links
    assert [f"{path.name}: {link}" for path, link in links if not leads_somewhere(path, link)] == []


def test_the_sidebar_lists_every_notebook():
    patterns = re.findall(r"\S+\.ipynb", (ROOT / "nbs" / "sidebar.yml").read_text("utf-8"))
    assert {path for pattern in patterns for path in (ROOT / "nbs").glob(pattern)} == set(NOTEBOOKS)


def test_a_title_cell_holds_nothing_else():
    """The site takes the title and the summary from it, and drops the rest."""
    for path in NOTEBOOKS:
        _, *rest = "".join(json.loads(path.read_bytes())["cells"][0]["source"]).splitlines()
        assert all(line.startswith(">") for line in rest if line), path.name


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.links, self.anchors = set(), {""}
        self.fetched, self.undescribed = [], []
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attrs):
        self.links.update(value for name, value in attrs if name in ("href", "src") and value)
        self.anchors.update(value for name, value in attrs if name == "id")
        given = dict(attrs)
        if tag == "script" or given.get("rel") == "stylesheet":
            self.fetched.append(given.get("src") or given.get("href") or "")
        if tag == "img" and not given.get("alt"):
            self.undescribed.append(given.get("src"))


def broken_links(site):
    """Each link to a page, an anchor, a script or a picture that the site lacks. Search results count as links."""
    pages = {path: Page(path) for path in site.rglob("*.html")}
    pages[site / "index.html"].links.update(entry["href"] for entry in json.loads((site / "search.json").read_bytes()))
    broken = []
    for path, page in pages.items():
        for link in sorted(page.links):
            url = urlsplit(link)
            if url.scheme or url.netloc:
                continue
            start = site if url.path.startswith("/") else path.parent
            target = (start / unquote(url.path).lstrip("/")).resolve() if url.path else path
            target = target / "index.html" if target.is_dir() else target
            if not target.exists() or (target in pages and unquote(url.fragment) not in pages[target].anchors):
                broken.append(f"{path.relative_to(site)}: {link}")
    return broken


def test_broken_links_are_found(tmp_path):
    site = tmp_path.resolve()
    links = "a.html#here", "a.html#gone", "gone.html", "/a.html", "./", "https://example.org/gone.html"
    (site / "index.html").write_text("".join(f'<a href="{link}"></a>' for link in links))
    (site / "a.html").write_text('<h2 id="here"></h2><img src="gone.png">')
    (site / "search.json").write_text('[{"href": "a.html#lost"}]')
    missing = {entry.partition(": ")[2] for entry in broken_links(site)}
    assert missing == {"a.html#gone", "gone.html", "gone.png", "a.html#lost"}


@pytest.mark.slow
@pytest.mark.skipif(not SITE.exists(), reason="run `make docs` first")
def test_the_built_site_is_whole():
    names = (path.relative_to(ROOT / "nbs").with_suffix(".html").as_posix() for path in NOTEBOOKS)
    wanted = {re.sub(r"/\d+_", "/", name) for name in names}  # nbdev drops the numbers
    assert len(wanted) == len(NOTEBOOKS), "two chapters of one part have one name"
    built = {path.relative_to(SITE).as_posix() for path in SITE.rglob("*.html")}
    searched = {entry["href"].partition("#")[0] for entry in json.loads((SITE / "search.json").read_bytes())}
    assert not (wanted | {"api/language.html"}) - (built & searched)
    assert not broken_links(SITE)
    pages = {name: Page(SITE / name) for name in built}
    assert [(name, source) for name, page in pages.items() for source in page.fetched if "//" in source] == []
    assert [name for name, page in pages.items() if page.undescribed] == []
