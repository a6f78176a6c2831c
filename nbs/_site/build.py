"""Build the site in _docs/, rendering only the pages that changed: `python nbs/_site/build.py`.

nbdev prepares each notebook and Quarto renders it. The pages are staged in build/site/, and a digest of each is
kept with the site, so that the next build can tell what is new.
"""

import hashlib
import json
import re
import shutil
import subprocess
from pathlib import Path

import api
from fastcore.nbio import nb2str, read_nb
from nbdev.processors import FilterDefaults

ROOT = Path(__file__).resolve().parents[2]
BOOK, STAGE, SITE = ROOT / "nbs", ROOT / "build" / "site", ROOT / "_docs"
DIGESTS = SITE / ".digests.json"
SETTINGS = "*.yml", "theme/*"


def mend_outputs(cell):
    "Describe each picture for those who cannot see it. Pass HTML on as it is, or Quarto would add scripts from a CDN."
    descriptions = []
    for data in (output.get("data", {}) for output in cell.get("outputs", [])):
        descriptions.append("")
        if "image/png" in data:
            text = " ".join("".join(data["text/plain"]).split())
            picture = re.fullmatch("<picture: (.*)>", text)
            descriptions[-1] = f"Plot: {picture[1]}" if picture else f"Plot of {text}"
        elif "text/html" in data:
            data["text/markdown"] = f"```{{=html}}\n{''.join(data.pop('text/html'))}\n```"
    if any(descriptions):
        cell.source = f"#| fig-alt: {json.dumps(descriptions)}\n{cell.source}"


def chapter(path):
    notebook = read_nb(path)
    FilterDefaults()(notebook)
    for number, cell in enumerate(notebook.cells):
        cell["id"] = f"c{number}"  # nbdev gives the cells that it adds random ones, and every page would seem new
        mend_outputs(cell)
    return nb2str(notebook)


def digest(*texts):
    return hashlib.sha256("\0".join(texts).encode()).hexdigest()


def stage():
    "Write all that Quarto reads. Returns a digest of each page, and under '' one of what every page shows."
    paths = sorted(path for path in BOOK.rglob("*.ipynb") if ".ipynb_checkpoints" not in path.parts)
    pages = {path.relative_to(BOOK).as_posix(): chapter(path) for path in paths} | api.pages()
    settings = {str(path.relative_to(BOOK)): path.read_text("utf-8") for form in SETTINGS for path in BOOK.glob(form)}
    shutil.rmtree(STAGE, ignore_errors=True)
    for name, text in (pages | settings).items():
        (STAGE / name).parent.mkdir(parents=True, exist_ok=True)
        (STAGE / name).write_text(text, "utf-8")
    sidebar = [name + re.search("title: .*", text)[0] for name, text in pages.items()]
    return {"": digest(*sidebar, *sorted(settings.values()))} | {name: digest(text) for name, text in pages.items()}


def main():
    before, now = json.loads(DIGESTS.read_bytes()) if DIGESTS.exists() else {}, stage()
    changed = [name for name in now if before.get(name) != now[name]]
    if everything := "" in changed or len(changed) > len(now) / 3:  # a page costs three times as much on its own
        shutil.rmtree(SITE, ignore_errors=True)
    if changed:
        command = ["quarto", "render", *([] if everything else changed), "--no-clean", "--output-dir", SITE]
        subprocess.run(command, cwd=STAGE, check=True)
    DIGESTS.write_text(json.dumps(now))
    print(f"Rendered {len(now) - 1 if everything else len(changed)} of {len(now) - 1} pages into {SITE.name}/")


if __name__ == "__main__":
    main()
