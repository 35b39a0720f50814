"""tracer.py VICTIM --tree=PID...: stands in for CRIU at the moment at which a process of the actor is killed.

It traces every thread, kills the process whose pid in the actor is VICTIM, and waits for it as CRIU does. With a
VICTIM of 0 it kills nothing, and only sleeps for a while.
"""

import ctypes
import os
import signal
import sys
import time

from unpin.sandbox.linux.process import Process

PTRACE_SEIZE, WAIT_FOR_ALL = 0x4206, 0x40000000

for tree in (word.removeprefix("--tree=") for word in sys.argv if word.startswith("--tree=")):
    family = {member.status["NSpid"][-1]: member for member in Process(int(tree)).family()}
    for thread in (thread for member in family.values() for thread in member.threads()):
        assert ctypes.CDLL(None).ptrace(PTRACE_SEIZE, int(thread.name), None, None) == 0
    if victim := family.get(sys.argv[1]):
        victim.send(signal.SIGKILL)
        os.waitpid(victim.pid, WAIT_FOR_ALL)
    else:
        time.sleep(5)
    sys.exit(7)
