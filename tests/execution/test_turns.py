"""Tasks that their host can do only a few of at once."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from orchestrator.execution.options import Options
from orchestrator.execution.scheduler import Workspace

BUILD = SimpleNamespace(work="build", host=None, at_once=1)


def test_turns_come_in_the_order_of_asking_and_one_that_gives_up_leaves_the_queue(tmp_path):
    workspace, order = Workspace(Options(artifacts=tmp_path)), []

    def ask(number, waits):
        def progress(_):
            waits.set()
            if number == 2:
                raise KeyboardInterrupt

        with workspace.turn(BUILD, progress):
            order.append(number)

    with ThreadPoolExecutor(6) as pool:
        with workspace.turn(BUILD, print):
            asked = []
            for number in range(6):
                asked.append(pool.submit(ask, number, waits := threading.Event()))
                assert waits.wait(30)
                time.sleep(0.03)  # So that the waiters do not wake in the order in which they came.
        with workspace.turn(BUILD, print):
            order.append("again")
    assert order == [0, 1, 3, 4, 5, "again"]
    with pytest.raises(KeyboardInterrupt):
        asked[2].result()
