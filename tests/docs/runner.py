"""Runs a page's blocks in order, in a folder that looks like a built checkout."""

import contextlib
import os
import re
import shutil
import signal
import subprocess
import sys
import threading
from pathlib import Path

from pages import ROOT, Block
from sources import c_source, has_main, python_source, shell_source

BUILD = ROOT / "build"
SECONDS_FOR_A_BLOCK = 180

Process = subprocess.Popen[bytes]


class BlockFailed(Exception):
    pass


class Installation:
    """The build, installed in `prefix`, so that a page sees only public headers."""

    def __init__(self, prefix: Path) -> None:
        for component in ["runtime", "development"]:
            install = ["--install", str(BUILD), "--component", component]
            subprocess.check_output(["cmake", *install, "--prefix", str(prefix)])
        self.prefix = prefix
        [library] = prefix.rglob("libdoppio.so")
        self.library_folder = library.parent
        [self.cxx] = re.findall(
            r"^CMAKE_CXX_COMPILER:\w+=(.*)",
            (BUILD / "CMakeCache.txt").read_text(),
            re.MULTILINE,
        )
        self.cflags = ["-O0", *self._pkg_config("--cflags")]
        self.libraries = [
            f"-Wl,--as-needed,-rpath,{library.parent}",
            *self._pkg_config("--libs"),
            *["-lgtest", "-ltbb", "-lm", "-pthread"],
        ]
        self.precompiled = self._precompile()

    def _pkg_config(self, flag: str) -> list[str]:
        path = {"PKG_CONFIG_PATH": str(self.library_folder / "pkgconfig")}
        command = ["pkg-config", flag, "doppio"]
        return subprocess.check_output(
            command, env=os.environ | path, text=True
        ).split()

    def _precompile(self) -> Path:
        # Only other libraries' headers, so that a page must include Doppio's itself.
        includes = {
            line: None
            for path in sorted(self.prefix.rglob("*.h"))
            for line in re.findall(r"^#include <.*>\n", path.read_text(), re.MULTILINE)
            if not re.search(r"gtest|\.inc>", line)
        }
        header = self.prefix / "precompiled.hpp"
        header.write_text("".join(includes))
        subprocess.check_call([self.cxx, "-std=c++20", *self.cflags, str(header)])
        return header

    def compiler(self, kind: str) -> list[str]:
        if kind == "c":
            strict = ["-std=c99", "-pedantic-errors", "-D_POSIX_C_SOURCE=200809L"]
            return ["cc", *strict, *self.cflags]
        return [self.cxx, "-std=c++20", *self.cflags, "-include", str(self.precompiled)]


class PageRun:
    """Starts one process for each language, and lets it go on a block at a time."""

    def __init__(self, installation: Installation, folder: Path) -> None:
        self._installation = installation
        self._folder = folder
        self._work = folder / "checkout"
        shutil.copytree(ROOT / "examples", self._work / "examples")
        (self._work / "scripts").mkdir()
        # No other script, since several of them run this test.
        for name in ["build", "scripts/build", "scripts/install-packages"]:
            (self._work / name).symlink_to(ROOT / name)
        programs = [installation.prefix / "bin", Path(sys.executable).parent]
        modules = [BUILD / "python-site", Path(__file__).parent]
        self._environment = os.environ | {
            "HOME": str(self._work),
            "TMPDIR": str(folder),
            "PATH": os.pathsep.join([*map(str, programs), os.environ["PATH"]]),
            "PYTHONPATH": os.pathsep.join(map(str, modules)),
            "PIP_NO_INDEX": "1",
        }
        self._processes: dict[str, Process] = {}
        self._stopped: set[Process] = set()

    def run(self, blocks: list[Block]) -> None:
        """Raises BlockFailed. What the blocks print goes to our own streams."""
        try:
            for block in blocks:
                self._run_block(block, blocks)
            for kind, process in self._processes.items():
                self._resume(process, f"the {kind} program, as it ended,", ends=True)
        finally:
            for process in self._processes.values():
                _kill(process)
                process.wait()

    def _run_block(self, block: Block, blocks: list[Block]) -> None:
        if block.file:
            (self._work / block.file).parent.mkdir(parents=True, exist_ok=True)
            (self._work / block.file).write_text(block.code)
        if block.kind == "net" and not block.why_not_run:
            self._parse_net(block)
        if block.file or block.kind in ("net", "text"):
            return
        if "/tmp/" in block.code and not block.why_not_run:
            raise BlockFailed(f"{block} would leave files in /tmp")
        if has_main(block):
            source = f'#line {block.line} "{block.path}"\n{block.code}'
            program = self._compile(block, source, f"line_{block.line}")
            if not block.why_not_run:
                self._call(block, program)
            return
        if block.kind not in self._processes:
            # It starts this late because an earlier block may write a header.
            alike = [b for b in blocks if b.kind == block.kind]
            self._start([b for b in alike if not b.file and not has_main(b)])
        self._resume(self._processes[block.kind], str(block))

    def _parse_net(self, block: Block) -> None:
        text, binary = self._folder / "block.pbtxt", self._folder / "block.pb"
        text.write_text("\n" * (block.line - 1) + block.code)
        # It succeeds for unknown operators, and only lists them.
        said = self._call(
            block, ["doppio", "convert", str(text), "--output", str(binary)]
        )
        if said:
            raise BlockFailed(f"{block} failed: {said}")

    def _call(self, block: Block, command: list[str]) -> str:
        done = subprocess.run(
            command,
            cwd=self._work,
            env=self._environment,
            stdin=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            text=True,
            timeout=SECONDS_FOR_A_BLOCK,
        )
        if done.returncode != 0:
            raise BlockFailed(f"{block} failed:\n{done.stderr}")
        return done.stderr

    def _compile(self, block: Block, source: str, name: str) -> list[str]:
        path = self._folder / f"{name}.{block.kind}"
        path.write_text(source)
        program = f"{path}.out"
        compiler = self._installation.compiler(block.kind)
        libraries = self._installation.libraries
        self._call(block, [*compiler, "-I.", str(path), "-o", program, *libraries])
        return [program]

    def _start(self, blocks: list[Block]) -> None:
        kind = blocks[0].kind
        script = self._folder / f"page.{kind}"
        if kind == "python":
            script.write_text(python_source(blocks))
            command = [sys.executable, "-u", str(script)]
        elif kind == "sh":
            script.write_text(shell_source(blocks))
            command = ["bash", str(script)]
        else:
            command = self._compile(blocks[0], c_source(blocks), "page")
        self._processes[kind] = subprocess.Popen(
            command,
            cwd=self._work,
            env=self._environment,
            stdin=subprocess.DEVNULL,
            start_new_session=True,
        )

    def _resume(self, process: Process, what: str, ends: bool = False) -> None:
        if process in self._stopped:
            self._stopped.remove(process)
            os.kill(process.pid, signal.SIGCONT)
        timer = threading.Timer(SECONDS_FOR_A_BLOCK, _kill, [process])
        timer.start()
        try:
            _, status = os.waitpid(process.pid, os.WUNTRACED)
        finally:
            timer.cancel()
        if os.WIFSTOPPED(status):
            self._stopped.add(process)
            return
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode != 0 or not ends:
            raise BlockFailed(f"{what} failed with status {process.returncode}")


def _kill(process: Process) -> None:
    if process.returncode is None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
