import shutil
from dataclasses import replace

import pytest

from orchestrator.core.errors import EngineError, InputError
from orchestrator.core.record import silent
from orchestrator.execution.cache.store import Cache, open_cache
from orchestrator.execution.executors.local import LocalExecutor
from orchestrator.execution.task import Input
from tests.execution.works import EXPECTED, contents, named, python, run, task, weights

WARM_RUN = """
import sys
from pathlib import Path
import orchestrator.cli.cache
from orchestrator.results.artifacts import ArtifactFolder
from orchestrator.execution.cache.store import open_cache
from orchestrator.execution.executors.select import open_executor
from orchestrator.execution.task import Notes, Task
folder = Path(sys.argv[1])
cache = open_cache(folder, str(folder / "shared"))
task = Task("build", "tests.execution.works:shout", Notes, files={"model": cache.input(folder / "model.onnx")})
entry = cache.run(task, open_executor("local", cache.memo_dir), str)
ArtifactFolder(folder / "out", cache).publish({"model.engine": entry.input("model.engine")}, b"{}", True)
print(*sorted({"numpy", "onnx", "fsspec", "filelock", "asyncio", "ray", "tests.execution.works"} & set(sys.modules)))
"""


@pytest.fixture
def cache(tmp_path):
    return Cache(tmp_path / "cache")


def test_a_result_is_made_once_and_moves_with_its_checkout(tmp_path):
    (tmp_path / "a").mkdir()
    first = run(Cache(tmp_path / "a" / "cache"), weights(tmp_path / "a"))
    shutil.copytree(tmp_path / "a", tmp_path / "b")
    second = run(Cache(tmp_path / "b" / "cache"), tmp_path / "b" / "model.onnx")
    assert (first.ran, second.ran, first.key) == (True, False, second.key)
    assert contents(second.folder) == EXPECTED


def test_a_warm_run_imports_nothing_slow_nor_the_work(tmp_path):
    weights(tmp_path)
    assert "tests.execution.works" in python(WARM_RUN, tmp_path).communicate()[0]
    assert python(WARM_RUN, tmp_path).communicate()[0] == "\n"


def test_the_key_covers_what_shapes_the_result_and_no_more(tmp_path):
    base = task(params={"a": 1, "b": {"c": 2}}, files={"model": Input(tmp_path, "1")})
    same = [
        {"stage": "plan"},
        {"hints": {"timeout": 1}},
        {"params": named(b={"c": 2}, a=1)},
        {"aids": {"x": Input(None, "2")}},
        {"files": {"model": Input(None, "1")}},
    ]
    other = [
        {"work": "tests.execution.works:echo"},
        {"params": named(a=1, b={"c": 3})},
        {"files": {"model": Input(tmp_path, "2")}},
        {"files": {"graph": Input(tmp_path, "1")}},
    ]
    key_of = Cache(tmp_path / "cache").key_of
    assert {key_of(replace(base, **change)) for change in same} == {key_of(base)}
    assert len({key_of(replace(base, **change)) for change in [{}, *other]}) == 1 + len(other)


def test_parts_of_a_result_are_known_by_content_alone(cache, tmp_path):
    lower, upper = run(cache, weights(tmp_path, b"weights")), run(cache, weights(tmp_path, b"WEIGHTS"))
    assert lower.input("model.engine").digest == upper.input("model.engine").digest
    assert lower.input("outputs").digest != upper.input("outputs").digest
    for part in ("", "model.engine", "outputs", "outputs/empty", "nothing"):
        assert lower.input(part) == cache.input(lower.folder / part)
    with pytest.raises(FileNotFoundError):
        lower.input("out")


def test_a_failure_is_not_cached_and_leaves_nothing(cache):
    for _ in range(2):
        with pytest.raises(EngineError):
            cache.run(task("fail"), LocalExecutor(cache.memo_dir), silent)
    assert cache.lookup(task("fail")) is None
    assert not list(cache.root.rglob("half"))


def test_force_reruns_without_taking_the_old_result_from_its_reader(cache, tmp_path):
    model = weights(tmp_path)
    old = run(cache, model)
    new = run(Cache(cache.root), model, force=True)
    assert new.ran and contents(old.folder) == contents(new.folder) == EXPECTED
    assert run(cache, model).folder == new.folder != old.folder


def test_force_removes_an_old_result_that_nobody_reads(tmp_path):
    old = run(Cache(tmp_path / "cache"), weights(tmp_path))
    run(Cache(tmp_path / "cache"), weights(tmp_path), force=True)
    assert not old.folder.exists()


@pytest.mark.parametrize("disturb", [lambda model: model.write_bytes(b"changed"), lambda model: model.unlink()])
def test_an_input_that_changes_during_the_work_publishes_nothing(cache, tmp_path, disturb):
    model = weights(tmp_path)
    job = task(files={"model": cache.input(model)})
    with pytest.raises(InputError, match=r"model\.onnx changed during the run"):
        cache.run(job, LocalExecutor(cache.memo_dir), lambda _: disturb(model))
    assert cache.lookup(job) is None


def test_an_input_that_changed_since_it_was_hashed_is_refused(cache, tmp_path):
    job = task(files={"model": cache.input(weights(tmp_path))})
    weights(tmp_path, b"changed")
    with pytest.raises(InputError, match="changed during the run"):
        cache.run(job, LocalExecutor(cache.memo_dir), silent)


def test_work_that_read_a_change_which_was_undone_is_done_again(cache, tmp_path):
    model = weights(tmp_path)

    class Meddler(LocalExecutor):
        meddled = False

        def execute(self, *arguments):
            if self.meddled:
                return super().execute(*arguments)
            self.meddled = True
            model.write_bytes(b"changed")
            super().execute(*arguments)
            model.write_bytes(b"weights")

    entry = cache.run(task(files={"model": cache.input(model)}), Meddler(cache.memo_dir), silent)
    assert contents(entry.folder) == EXPECTED


def test_an_unwritable_cache_is_a_clear_error(tmp_path):
    model = weights(tmp_path)
    with pytest.raises(InputError, match=r"(?s)cannot write here.*TRT_RECIPE_CACHE"):
        run(Cache(model / "cache"), model)


def test_explain_names_what_differs(cache, tmp_path):
    job = task(params={"builder": {"workspace": 1, "tf32": (1,)}}, files={"model": cache.input(weights(tmp_path))})
    assert cache.explain("flow", "build", job) == ["never run"]
    cache.remember("flow", "build", job)
    assert cache.explain("flow", "build", job) == ["not in the cache"]
    cache.run(job, LocalExecutor(cache.memo_dir), silent)
    assert cache.explain("flow", "build", job) == []
    params = {"builder": {"workspace": 2, "tf32": (1,)}, "version": None}
    other = task("echo", params, files={"model": Input(tmp_path, "0")})
    assert cache.explain("flow", "build", other) == ["file model", "builder.workspace", "version", "the stage's code"]
    assert cache.explain("flow/orin", "build", job) == ["never run"]


def test_remembering_the_same_task_writes_nothing(cache):
    cache.remember("flow", "build", task(params={"shape": (1, 2)}))
    [note] = (cache.root / "v1" / "history").iterdir()
    inode = note.stat().st_ino
    cache.remember("flow", "build", task(params={"shape": (1, 2)}))
    assert note.stat().st_ino == inode


@pytest.mark.parametrize(
    ("env", "root", "url", "read_only"),
    [
        ({}, ".cache", None, None),
        ({"CACHE": "elsewhere"}, "elsewhere", None, None),
        ({"CACHE": "memory://team"}, ".cache", "memory://team", False),
        ({"SHARED_CACHE": "memory://team", "SHARED_CACHE_READ_ONLY": "1"}, ".cache", "memory://team", True),
        ({"SHARED_CACHE": "memory://team", "SHARED_CACHE_READ_ONLY": "false"}, ".cache", "memory://team", False),
    ],
)
def test_the_environment_places_the_cache(tmp_path, monkeypatch, env, root, url, read_only):
    monkeypatch.chdir(tmp_path)
    for name in ("CACHE", "SHARED_CACHE", "SHARED_CACHE_READ_ONLY"):
        monkeypatch.setenv(f"TRT_RECIPE_{name}", env.get(name, ""))
    cache = open_cache(tmp_path, None, False)
    assert cache.root == tmp_path / root
    assert (cache.remote and cache.remote.url, cache.remote and cache.remote.read_only) == (url, read_only)
