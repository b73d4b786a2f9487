"""Measurement of whole commands, each in a process of its own."""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any, TypedDict

from insulator_inspect.utils.errors import OperationFailedError

# A child's peak memory starts from its parent's, so a small intermediate process starts the command.
_MEASURE_SCRIPT = """
import json, resource, subprocess, sys, time
start_time = time.perf_counter()
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
seconds, peak_kb = time.perf_counter() - start_time, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
print(json.dumps(dict(seconds=seconds, peak_mb=peak_kb / 1024)))
"""
_PEERS_SCRIPT = Path(__file__).with_name("peers.py")


class ResourceUsage(TypedDict):
    """The wall time and the peak resident memory of a process, start-up included."""

    seconds: float
    peak_mb: float


def _run_for_json(command: list[Any], **options: Any) -> Any:
    process = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    if process.returncode:
        raise OperationFailedError(f"A benchmark's process failed: {process.stderr[-600:]}")
    return json.loads(process.stdout.splitlines()[-1])


def measure_command(module: str, *arguments: Any, **environment: str) -> ResourceUsage:
    """Run ``python -m module`` with ``arguments`` and additional environment variables."""
    command = [sys.executable, "-c", _MEASURE_SCRIPT, sys.executable, "-m", module, *arguments]
    return _run_for_json(command, env={**os.environ, **environment})


def _run_in_temp_directory(command: list[Any], temp_directory: Path) -> Any:
    return _run_for_json(command, cwd=temp_directory, env={**os.environ, "YOLO_CONFIG_DIR": str(temp_directory)})


def run_peer(python: Path, temp_directory: Path, *arguments: Any) -> dict[str, Any]:
    """Call a function of peers.py, named by the first argument, in the interpreter ``python``. Return its result."""
    return _run_in_temp_directory([python.absolute(), _PEERS_SCRIPT, *arguments], temp_directory)


def measure_peer(python: Path, temp_directory: Path, *arguments: Any) -> ResourceUsage:
    """Measure the whole process of a call that ``run_peer`` would make."""
    return _run_in_temp_directory(
        [sys.executable, "-c", _MEASURE_SCRIPT, python.absolute(), _PEERS_SCRIPT, *arguments], temp_directory
    )
