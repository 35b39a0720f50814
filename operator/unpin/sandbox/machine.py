"""Describes the node's processor, as far as a process can depend on it."""

import re
import subprocess
from pathlib import Path

from unpin.api.agent import Machine, Xsave

_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}

# x86 lists instructions among flags for the kernel, power and mitigations, which differ between like nodes.
_X86_INSTRUCTIONS = re.compile(
    r"3dnow.*|abm|adx|aes|amx_.*|apx.*|avx.*|bmi[12]|cldemote|clflush(opt)?|clwb|clzero|cmov|cx8|cx16|f16c"
    r"|fma4?|fpu|fsgsbase|fxsr|gfni|hle|lahf_lm|mmx(ext)?|movbe|movdir.*|ospke|pclmulqdq|pni|popcnt|rdpid"
    r"|rdrand|rdseed|rdtscp|rtm|serialize|sha_ni|sha512|sm[34]|s?sse.*|tbm|vaes|vpclmulqdq|waitpkg|xgetbv1"
    r"|xop|xsave(c|opt)?"
)
_ARM_OTHERS = {"evtstrm", "cpuid", "ssbs"}


def read_xsave(program: Path) -> Xsave | None:
    """Return the layout in which the processor saves its registers.

    Only an instruction can tell, so a native program asks.
    """
    answer = subprocess.run([program], capture_output=True, check=True).stdout
    return Xsave.model_validate_json(answer) if answer else None


def describe(architecture: str, cpuinfo: str, xsave: Xsave | None = None) -> Machine:
    """Describe a processor from uname's machine and /proc/cpuinfo. A feature counts if every core has it."""
    cores = [set(line.split()) for line in re.findall(r"^(?:flags|Features)\s*:(.*)", cpuinfo, re.MULTILINE)]
    features = set.intersection(*cores) if cores else set()
    if architecture == "x86_64":
        features = set(filter(_X86_INSTRUCTIONS.fullmatch, features))
    return Machine(
        architecture=_ARCHITECTURES.get(architecture, architecture),
        cpu_features=" ".join(sorted(features - _ARM_OTHERS)),
        xsave=xsave,
    )
