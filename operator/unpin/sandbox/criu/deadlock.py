"""Recognises a dump that will never end, because a process of the actor was killed during it.

The kernel reports a process's end only once its threads, or for an init all of its namespace, have been reaped.
CRIU traces those, and does not reap them while it waits for that process.
"""

from contextlib import suppress

from unpin.sandbox.linux.process import Process

_COMMAND_PID = "2"  # in the actor's namespace


class DeadlockWatch:
    def __init__(self, init: Process) -> None:
        self._init = init
        self._switches: list[str] = []

    def is_stuck(self, criu: Process) -> bool:
        """Say whether CRIU has slept since the last call, and has lost a process.

        Sleep alone is no reason to kill it: that can take a healthy actor with it.
        """
        status = criu.status_now()
        before, self._switches = self._switches, status["voluntary_ctxt_switches"]
        return status["State"][0] == "S" and self._switches == before and self._has_lost_a_process(criu)

    def _has_lost_a_process(self, criu: Process) -> bool:
        for member in self._init.family():
            with suppress(ProcessLookupError, FileNotFoundError):
                traced = member.status["TracerPid"] == [str(criu.pid)]
                if (traced or member.status["NSpid"][-1] == _COMMAND_PID) and member.dying():
                    return True
        return self._init.dying()
