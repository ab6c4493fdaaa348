"""Run the conformance cases on all cores: python tests/conformance.py SHARED_FOLDER COMMAND..."""

import json
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from darknet_cli.cores import usable_cores


def failures(shared, command, workers, environment=None):
    """Prints each failure and the count, and returns the number that failed."""
    suites = sorted((shared / "conformance").glob("*.jsonl"))
    names = [json.loads(line)["name"] for suite in suites for line in suite.read_text().splitlines()]
    assert names, f"{shared} holds no cases"

    def run(share):
        runner = [sys.executable, shared / "conformance" / "run", "--darknet", shlex.join(command)]
        done = subprocess.run([*runner, *share], capture_output=True, text=True, env=environment, check=False)
        failed = [line for line in done.stdout.splitlines() if line.startswith("FAIL")]
        return failed or [f"FAIL {name}: {done.stderr[-200:]}" for name in share if done.returncode]

    with ThreadPoolExecutor(workers) as threads:
        failed = [
            line for lines in threads.map(run, [names[n :: 4 * workers] for n in range(4 * workers)]) for line in lines
        ]
    print(*failed, f"conformance: {len(names) - len(failed)} passed, {len(failed)} failed", sep="\n")
    return len(failed)


if __name__ == "__main__":
    folder = Path(sys.argv[1]).resolve()
    if not folder.is_dir():
        print(f"The conformance cases are skipped, as there is no {folder}")
    elif failures(folder, sys.argv[2:], usable_cores()):
        sys.exit(1)
