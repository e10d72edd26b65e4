"""A cached run of the example, beside a script that only imports the libraries that any such command needs."""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

BASELINE = "import typer, rich, yaml, pydantic\nclass Model(pydantic.BaseModel):\n    number: int"
RECIPE = Path(__file__).parents[1] / "recipes" / "unimatch.yaml"
TURNS = 15


def seconds(*words: str) -> float:
    started = time.perf_counter()
    subprocess.run([sys.executable, *words], capture_output=True, check=True)
    return time.perf_counter() - started


def main() -> None:
    with tempfile.TemporaryDirectory() as artifacts:
        run = ("-m", "orchestrator", "run", str(RECIPE), "--locked", "--artifacts", artifacts)
        seconds(*run)
        turns = [(seconds("-c", BASELINE), seconds(*run)) for _ in range(TURNS)]
    baseline, cached = map(statistics.median, zip(*turns, strict=True))
    print(f"imports {baseline:.2f} s, cached run {cached:.2f} s: {cached / baseline:.2f} times")


if __name__ == "__main__":
    main()
