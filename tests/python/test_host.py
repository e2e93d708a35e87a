"""Signals, forks and the interpreter's exit, each in a process of its own."""

import subprocess
import sys
import textwrap

import pytest

SETUP = """
import os, signal, threading, time
import numpy as np
import doppio

workspace = doppio.Workspace()
workspace["yes"], workspace["i"], workspace["x"] = True, 0, np.ones((100, 100))
count = doppio.Net([doppio.Operator("Iter", "i", "i")])
endless = doppio.Operator("While", "yes", [], loop_net=count)
product = workspace.prepare(doppio.Operator("MatMul", ["x", "x"], "y"), threads=1)

@doppio.operator
def dawdle(x):
    time.sleep(0.001)
    return x
in_python = workspace.prepare(doppio.Operator("dawdle", "x", "z"), threads=1)

def in_a_daemon(work):
    def repeat():
        started.set()
        while True:
            work()
    started = threading.Event()
    threading.Thread(target=repeat, daemon=True).start()
    started.wait()
    time.sleep(0.05)
"""


def printed_by(code: str) -> str:
    done = subprocess.run(
        [sys.executable, "-Wignore::DeprecationWarning", "-c"]
        + [SETUP + textwrap.dedent(code)],
        capture_output=True,
        text=True,
        timeout=100,
    )
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.strip()


def test_ctrl_c_stops_a_while_and_leaves_the_workspace_usable() -> None:
    code = """
        def interrupt_once_it_runs(*_):
            if workspace["i"] > 0:
                signal.setitimer(signal.ITIMER_REAL, 0)
                signal.raise_signal(signal.SIGINT)
        signal.signal(signal.SIGINT, signal.default_int_handler)
        signal.signal(signal.SIGALRM, interrupt_once_it_runs)
        signal.setitimer(signal.ITIMER_REAL, 0.01, 0.01)
        try:
            workspace.run(endless)
        except KeyboardInterrupt:
            before = workspace["i"]
            workspace.run(count)
            print(workspace["i"] - before)
    """
    assert printed_by(code) == "1"


def test_a_signal_handler_cannot_write_to_a_running_workspace() -> None:
    code = """
        def feed(*_):
            if workspace["i"] > 0:
                signal.setitimer(signal.ITIMER_REAL, 0)
                workspace["i"] = 0
        signal.signal(signal.SIGALRM, feed)
        signal.setitimer(signal.ITIMER_REAL, 0.01, 0.01)
        try:
            workspace.run(endless)
        except doppio.Error as error:
            print(error)
    """
    assert "can only read" in printed_by(code)


@pytest.mark.parametrize(
    "work",
    [
        "product.run()",
        "workspace.run(endless)",
        "in_python.run()",
        "workspace.__setitem__('z', strided)",
        "doppio.testing.assert_matches_reference(relu, [[1.0]], slow_relu)",
    ],
)
def test_a_daemon_thread_lets_the_interpreter_end(work: str) -> None:
    code = f"""
        import doppio.testing
        strided, relu = np.ones((1000, 1000)).T, doppio.Operator("Relu", "x", "y")
        slow_relu = lambda x: (time.sleep(0.001), np.maximum(x, 0))[1]
        class Lingers:
            def __del__(self, sleep=time.sleep):
                sleep(0.3)
        # So that the thread comes back while the interpreter is ending.
        import sys
        sys.lingers = Lingers()
        in_a_daemon(lambda: {work})
        print("done")
    """
    assert printed_by(code) == "done"


@pytest.mark.parametrize(
    "work", ["product.run()", "workspace.run(endless)", "in_python.run()"]
)
def test_a_child_can_use_a_workspace_that_was_running(work: str) -> None:
    code = f"""
        in_a_daemon(lambda: {work})
        for _ in range(5):
            if (child := os.fork()) == 0:
                signal.alarm(30)
                product.run()
                os._exit(0 if (workspace["y"] == 100).all() else 1)
            print(os.waitpid(child, 0)[1], end="")
    """
    assert printed_by(code) == "00000"


def test_an_operator_does_not_keep_its_globals_beyond_the_end() -> None:
    code = """
        class Last:
            def __del__(self, write=os.write):
                write(1, b"finalised")
        last = Last()
        in_python.run()
    """
    assert printed_by(code) == "finalised"
