"""fetch_sources.py FOLDER: put the Python files of the field set's libraries there, and pack them as FOLDER.tar.xz.

They are other people's code: keep the folder out of git.
"""

import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

folder = Path(sys.argv[1]).resolve()
with tempfile.TemporaryDirectory() as wheels:
    subprocess.run(
        [
            sys.executable,
            "-m",
            "pip",
            "download",
            "--quiet",
            "--no-deps",
            "--only-binary=:all:",
            "--dest",
            wheels,
            "vllm==0.36.0",
            "fla-core==0.6.2",
        ],
        check=True,
    )
    for wheel in map(zipfile.ZipFile, Path(wheels).iterdir()):
        for name in wheel.namelist():
            if name.endswith(".py") and (name.startswith("fla/") or b"triton.jit" in wheel.read(name)):
                wheel.extract(name, folder)
(folder / "tile_compiler.py").write_text(
    "import triton\nimport triton.language as tl\nimport triton.language.extra.libdevice as tldevice\n"
)
shutil.make_archive(str(folder), "xztar", folder.parent, folder.name)
