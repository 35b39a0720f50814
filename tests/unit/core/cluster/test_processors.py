import pytest

from unpin.api.agent import Machine, Xsave
from unpin.core.cluster.processors import difference, least_difference

AVX512 = Xsave(size=2696, max_size=2696, components=0x2E7, supervisor=True)


def machine(features="avx sse", architecture="amd64", **xsave):
    return Machine(architecture=architecture, cpu_features=features, xsave=AVX512.but(**xsave))


@pytest.mark.parametrize(
    ("present", "words"),
    [
        (machine(), ""),
        (machine("adx avx sse"), ""),
        (machine(components=0x2FF), ""),
        (machine().but(xsave=None), ""),  # an agent of an earlier release
        (machine("fp", "arm64"), "is arm64, not amd64"),
        (machine("sse"), "lacks the CPU features avx"),
        (machine("amx_tile avx sse", size=11008), "saves its registers (xsave) in 11008 bytes, not 2696"),
        (machine(max_size=11008), "saves its registers (xsave) in at most 11008 bytes, not 2696"),
        (machine(components=0x0E7), "lacks the sets of registers (xsave components) 0x200"),
        (machine(supervisor=False), "lacks the instruction xsaves"),
        (
            machine("sse", size=576),
            "lacks the CPU features avx, and saves its registers (xsave) in 576 bytes, not 2696",
        ),
    ],
)
def test_what_keeps_a_process_from_another_processor(present, words):
    assert difference(machine(), present) == words


def test_a_snapshot_of_an_earlier_release_is_judged_by_its_features():
    needed = Machine.model_validate({"architecture": "amd64", "cpuFeatures": "sse"})
    assert difference(needed, machine(size=11008)) == ""


def test_the_closest_machine_is_named():
    others = [machine("fp", "arm64"), machine(""), machine("sse")]
    assert least_difference(machine(), others) == "lacks the CPU features avx"
    assert least_difference(machine(), [*others, machine()]) == least_difference(machine(), []) == ""
