"""doomed.py POINT OPERATION CRIU INIT CGROUPS PATH...: an operation of the agent that is killed at a line.

POINT counts the lines that it runs in the files that decide an actor's fate, each the first two times.
"""

import collections
import os
import signal
import sys
from pathlib import Path

from unpin.sandbox.criu import dump, program
from unpin.sandbox.criu.checkpointer import Criu
from unpin.sandbox.criu.program import CriuPaths
from unpin.sandbox.layer import layer
from unpin.sandbox.run import checkpoint, freezer, lifecycle

point, operation = int(sys.argv[1]), sys.argv[2]
executable, init, cgroups, *arguments = map(Path, sys.argv[3:])
files = {module.__file__ for module in (checkpoint, dump, program, freezer, layer, lifecycle)}
visits, own_pid = collections.Counter(), os.getpid()


def trace(frame, event, _):
    global point
    if frame.f_code.co_filename not in files or os.getpid() != own_pid:
        return None
    line = frame.f_code.co_filename, frame.f_lineno
    visits[line] += event == "line"
    if event == "line" and visits[line] <= 2 and (point := point - 1) < 0:
        os.kill(own_pid, signal.SIGKILL)
    return trace


function = {"checkpoint": checkpoint.checkpoint, "thaw": lifecycle.thaw, "kill": lifecycle.kill}[operation]
paths = CriuPaths(init, cgroups, Path("/proc/self/ns/cgroup"), criu=executable)
if operation == "checkpoint":
    arguments.insert(0, Criu(paths, version=""))
sys.settrace(trace)
function(paths, *arguments)
