"""A seccomp filter that tells an actor that the kernel lacks what CRIU cannot dump.

Programs are written for such kernels too. Node.js does without io_uring, and Go listens with TCP in place of MPTCP.
"""

import errno
import os
import struct

_LOAD, _IF_EQUAL, _RETURN = 0x20, 0x15, 0x06
_NUMBER, _ARCHITECTURE, _THIRD_ARGUMENT = 0, 4, 32  # offsets in seccomp_data
_FAIL, _ALLOW = 0x50000, 0x7FFF0000
_SYS_IO_URING_SETUP, _IPPROTO_MPTCP = 425, 262
_SOCKET_CALLS = {"x86_64": (0xC000003E, 41), "aarch64": (0xC00000B7, 198)}


def seccomp_filter() -> bytes:
    architecture, sys_socket = _SOCKET_CALLS[os.uname().machine]
    # The middle numbers are how many instructions to skip if the test holds, and if it does not.
    instructions = (
        (_LOAD, 0, 0, _NUMBER),
        (_IF_EQUAL, 0, 1, _SYS_IO_URING_SETUP),
        (_RETURN, 0, 0, _FAIL | errno.ENOSYS),
        (_IF_EQUAL, 0, 5, sys_socket),
        (_LOAD, 0, 0, _ARCHITECTURE),
        (_IF_EQUAL, 0, 3, architecture),
        (_LOAD, 0, 0, _THIRD_ARGUMENT),
        (_IF_EQUAL, 0, 1, _IPPROTO_MPTCP),
        (_RETURN, 0, 0, _FAIL | errno.EPROTONOSUPPORT),
        (_RETURN, 0, 0, _ALLOW),
    )
    return b"".join(struct.pack("HBBI", *instruction) for instruction in instructions)
