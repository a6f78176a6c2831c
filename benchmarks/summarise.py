"""Keep of a run of `field/run.py` what the performance page shows: each kernel's time under both compilers.

python -m benchmarks.summarise field.json nbs/reference/measured/field.json "Triton 3.6, torch 2.11, commit abc1234"
"""

import json
import sys
from pathlib import Path

if __name__ == "__main__":
    run, rows = json.loads(Path(sys.argv[1]).read_text()), {}
    for job, row in run["rows"].items():
        theirs, ours = (row.get(compiler, {}).get("us", {}) for compiler in ("triton", "kernelnb"))
        times = {name: [round(us, 1), round(ours[name], 1)] for name, us in theirs.items() if us >= 10 and name in ours}
        if times:
            rows[job] = dict(difference=float(f"{row['difference']:.1e}"), us=times)
    lines = ",\n".join(f"  {json.dumps(job)}: {json.dumps(row)}" for job, row in rows.items())
    head = f'"device": {json.dumps(run["device"])}, "versions": {json.dumps(sys.argv[3])}'
    Path(sys.argv[2]).write_text(f'{{{head}, "jobs": {{\n{lines}\n}}}}\n')
