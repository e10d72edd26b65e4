"""File locks exclude, let go, take turns, and spare the user's files."""

import ast
import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from orchestrator.core import locks
from orchestrator.core.locks import machine_lock, try_lock, wait_for_lock

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs flock")


def test_one_holder_at_a_time_and_no_file_afterwards(tmp_path):
    path, count = tmp_path / "lock", [0]

    def add(_):
        with wait_for_lock(path):
            assert try_lock(path) is None
            before = count[0]
            time.sleep(0.001)
            count[0] = before + 1

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(add, range(40)))
    assert count == [40] and not path.exists()


@posix
def test_a_users_file_of_that_name_stays(tmp_path):
    path = tmp_path / "lock"
    path.write_text("mine")
    with wait_for_lock(path):
        assert try_lock(path) is None
    assert path.read_text() == "mine"
    path.unlink()
    with wait_for_lock(path):
        (tmp_path / "other").touch()
        (tmp_path / "other").replace(path)
    assert path.exists()


@posix
def test_a_link_is_neither_followed_nor_removed(tmp_path):
    path = tmp_path / "lock"
    path.symlink_to("elsewhere")
    with pytest.raises(OSError):
        try_lock(path)
    assert path.is_symlink() and not (tmp_path / "elsewhere").exists()


@posix
def test_a_waiting_exclusive_holder_goes_before_later_shared_ones(tmp_path):
    path, order = tmp_path / "gpu", []

    def hold(exclusive):
        with machine_lock(path, exclusive=exclusive):
            order.append(exclusive)

    writer, reader = (threading.Thread(target=hold, args=[kind], daemon=True) for kind in (True, False))
    with machine_lock(path, exclusive=False):
        hold(False)
        writer.start()
        turnstile, deadline = tmp_path / "gpu.turnstile", time.monotonic() + 10
        while is_free(turnstile):
            assert time.monotonic() < deadline
            time.sleep(0.005)
        reader.start()
        reader.join(0.1)
        assert order == [False]
    writer.join(10)
    reader.join(10)
    assert order == [False, True, False]


def is_free(path):
    import fcntl

    with path.open() as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
    return True


@posix
def test_every_user_can_open_a_machine_lock_whatever_the_umask(tmp_path):
    before = os.umask(0o077)
    try:
        with machine_lock(tmp_path / "gpu", exclusive=True):
            assert not is_free(tmp_path / "gpu")
    finally:
        os.umask(before)
    assert [path.stat().st_mode & 0o777 for path in tmp_path.iterdir()] == [0o444] * 2


def test_it_needs_only_the_standard_library_and_dies_with_its_holder(tmp_path):
    ast.parse(Path(locks.__file__).read_text(), feature_version=(3, 8))
    code = "import os, sys, pathlib, orchestrator.core.locks as l; l.try_lock(pathlib.Path(sys.argv[1])); os._exit(0)"
    subprocess.run(
        [sys.executable, "-S", "-c", code, tmp_path / "lock"], cwd=Path(locks.__file__).parents[2], check=True
    )
    assert (tmp_path / "lock").exists()
    try_lock(tmp_path / "lock").release()
