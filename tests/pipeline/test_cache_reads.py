"""A result of the user's code holds until something that the code read changes."""

import os
import shutil
import sys
from pathlib import Path

import pytest

from orchestrator.core.record import silent
from orchestrator.pipeline.cache.store import Cache
from orchestrator.pipeline.executors.local import LocalExecutor
from orchestrator.pipeline.stages.fetch import ExportParams
from orchestrator.pipeline.task import Notes, Task
from orchestrator.usercode.command import run_command

NATIVE = "import ctypes\ndef native(name): return ctypes.CDLL(None).open(os.fsencode(name), 0)\n"


def work(job):
    run_command(job.params.command, Path(job.hints["base"]), "", "")
    return Notes()


@pytest.fixture
def project(tmp_path):
    base = tmp_path / "first" / "recipes"
    files = {"a.txt": "1", "set/b.txt": "1", "other/b.txt": "2", "helper.py": "X = 1", "../up.txt": "1", "notes": ""}
    for name, text in files.items():
        (base / name).parent.mkdir(parents=True, exist_ok=True)
        (base / name).write_text(text)
    (base / "link").symlink_to("set")
    return base


def ran(base, script=None, command=(sys.executable, "script.py")):
    if script is not None:
        (base / "script.py").write_text(f"import os, glob, pathlib\n{script}")
    cache = Cache(base.parents[1] / "cache")
    task = Task("model", f"{__name__}:work", Notes, ExportParams(list(command)), hints={"base": str(base)}, base=base)
    return cache.run(task, LocalExecutor(cache.memo_dir), silent).ran


def write(name, text="changed"):
    return lambda base: (base / name).write_text(text)


def relink(base):
    (base / "link").unlink()
    (base / "link").symlink_to("other")


@pytest.mark.parametrize(
    ("script", "edit"),
    [
        ("open('a.' + 'txt'.lower()).read()", write("a.txt")),
        ("import helper", write("helper.py", "X = 2")),
        ("try: import later\nexcept ImportError: pass", write("later.py", "")),
        ("os.path.exists('flag')", write("flag")),
        ("glob.glob('set/*')", write("set/new.txt")),
        (NATIVE + "[native(name) for name in glob.glob('set/*')]", write("set/b.txt")),
        (NATIVE + "native('a.txt')", write("a.txt")),
        ("(pathlib.Path('link').resolve() / 'b.txt').read_text()", relink),
        ("os.system('cat ' + 'a.txt'.lower() + ' > /dev/null')", write("a.txt")),
        ("os.environ.get('SHIFT')", lambda _: os.environ.update(SHIFT="night")),
    ],
)
def test_an_edit_of_what_was_read_runs_the_code_again(project, monkeypatch, script, edit):
    monkeypatch.setenv("SHIFT", "day")
    assert ran(project, script)
    (project / "notes").write_text("unrelated")
    (project / "unrelated.py").touch()
    assert not ran(project)
    edit(project)
    assert ran(project)


@pytest.mark.parametrize(
    ("command", "name"),
    [
        (["true", "--weights=a.txt"], "a.txt"),
        (["true", "set"], "set/b.txt"),
        (["sh", "-c", "cat a.txt"], "a.txt"),
        (["sh", "copy.sh"], "a.txt"),
    ],
)
def test_arguments_that_name_files_are_inputs(project, command, name):
    (project / "copy.sh").write_text("cat a.txt")
    assert ran(project, command=command) and not ran(project, command=command)
    (project / name).write_text("changed")
    assert ran(project, command=command)


def test_what_the_code_writes_itself_does_not_spoil_its_result(project):
    assert ran(project, "os.path.exists('log'); print(1, file=open('log', 'a')); open('log').read()")
    assert not ran(project)


def test_a_library_counts_by_its_release(project, monkeypatch):
    site = project.parent / "site-packages"
    (site / "lib-1.dist-info").mkdir(parents=True)
    for name, text in {"lib.py": "", "lib-1.dist-info/RECORD": "lib.py,,", "lib-1.dist-info/METADATA": ""}.items():
        (site / name).write_text(text)
    monkeypatch.setenv("PYTHONPATH", str(site), prepend=os.pathsep)
    assert ran(project, "import lib") and not ran(project)
    (site / "lib-1.dist-info").rename(site / "lib-2.dist-info")
    assert ran(project)


def test_a_copy_shares_the_result_until_its_own_files_differ(project, tmp_path):
    assert ran(project, "(pathlib.Path(__file__).resolve().parents[1] / 'up.txt').read_text()")
    copy = shutil.copytree(project.parent, tmp_path / "second", symlinks=True) / "recipes"
    assert not ran(copy)
    (copy.parent / "up.txt").write_text("2")
    assert [ran(base) for base in (copy, project, copy)] == [True, False, False]
