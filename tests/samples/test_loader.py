import subprocess
import sys

import psutil
import pytest

from orchestrator.recipe.sources import SampleSource
from orchestrator.samples.locate import source_files
from tests.samples.support import load, mentions, refusal, takes

ROW = takes(x=[1])


def test_a_loader_runs_quietly_in_the_recipes_folder(tmp_path, capfd):
    (tmp_path / "start.txt").write_text("5")
    (tmp_path / "code").mkdir()
    (tmp_path / "code/sibling.py").write_text("import itertools\ncount = itertools.count")
    (tmp_path / "code/data.py").write_text(
        "import os, numpy, sibling\n"
        "def load_data():\n"
        "    for n in sibling.count(int(open('start.txt').read())):\n"
        "        print('noise'); os.write(1, b'more')\n"
        "        yield {'x': numpy.full(1, n, 'float64')}\n"
    )
    source = {"loader": "code/data.py", "limit": 2, "depends": ["start.txt", "code"]}
    index, samples = load(tmp_path, source, ROW)
    assert [(s["x"].item(), s["x"].dtype.name) for s in samples] == [(5, "float32"), (6, "float32")]
    assert index.samples[1].label == "loader #2"
    assert capfd.readouterr().out == ""
    watched = source_files(SampleSource.model_validate(source), tmp_path).values()
    assert {path.name for path in watched} == {"data.py", "sibling.py", "start.txt"}


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("def mine():\n    yield 1 / 0", ["line 2", "ZeroDivisionError"]),
        ("def other(): pass", ["no function 'mine'"]),
        ("def mine(): yield [1]", ["list", "dictionary"]),
        ("def mine(): return []", ["no samples"]),
        ("def mine(): yield {'x': [1]}", ["int64", "float32"]),
        ("def mine():\n    yield {'x': [1.0]}\n    raise SystemExit", ["before its last sample"]),
    ],
)
def test_a_broken_loader_is_explained(tmp_path, body, words):
    (tmp_path / "data.py").write_text(body)
    message = refusal(tmp_path, {"loader": "data.py:mine"}, ROW)
    assert mentions(message, "data.py", *words) and "Traceback" not in message


@pytest.mark.skipif(sys.platform == "win32", reason="uses a named pipe")
def test_a_command_ends_with_its_killed_parent(tmp_path):
    subprocess.run(["mkfifo", tmp_path / "pid"], check=True)
    command = ["sh", "-c", "echo $$ > pid; exec sleep 100"]
    code = f"from orchestrator.usercode.command import run_command; run_command({command}, {str(tmp_path)!r}, '', '')"
    with subprocess.Popen([sys.executable, "-c", code]) as parent:
        child = psutil.Process(int((tmp_path / "pid").read_text()))
        parent.kill()
    for _ in range(300):
        if not psutil.wait_procs([child], timeout=0.1)[1] or _zombie(child):
            return
    pytest.fail("the command outlived its parent")


def _zombie(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
