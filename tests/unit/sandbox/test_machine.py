from unpin.sandbox.machine import describe


def test_only_instructions_that_every_core_has_are_features():
    machine = describe("x86_64", "flags\t: sse2 hypervisor avx2 ibrs avx512f\nflags\t: sse2 avx2 ibrs\n")
    assert (machine.architecture, machine.cpu_features) == ("amd64", "avx2 sse2")
    machine = describe("aarch64", "Features\t: fp asimd evtstrm\n")
    assert (machine.architecture, machine.cpu_features) == ("arm64", "asimd fp")
