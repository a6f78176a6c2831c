"""Mend the README that nbdev wrote: its links must start from the top folder, and not from nbs/."""

import re
from pathlib import Path

README = Path(__file__).resolve().parents[2] / "README.md"
README.write_text(re.sub(r"\]\((?!nbs/)([\w/]+\.ipynb)", r"](nbs/\1", README.read_text("utf-8")), "utf-8")
