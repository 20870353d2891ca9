"""A machine where one of the adapters bound to vfio-pci is in Ethernet mode."""
import json

import pytest

ETHERNET, INFINIBAND = "0000:01:00.0", "0000:02:00.0"
REFUSAL = f"{ETHERNET}: the port is in Ethernet mode"


@pytest.fixture(scope="module")
def boot(guest):
    testpmd = "ibdk-testpmd --configure-subnet --count 100 --timeout-ms 20000 --json"
    return guest("--sim mlx5:ethernet,mlx5 --driver vfio", {
        "all": testpmd,
        "named": f"{testpmd} -a {INFINIBAND} -a {ETHERNET}",
        "alone": f"ibdk-devbind -u {INFINIBAND}; {testpmd}",
    })


def test_it_is_skipped_with_a_note_when_no_adapter_is_named(boot):
    report = json.loads(boot.output("all"))
    assert (report["completed"], len(report["ports"])) == (100, 1)
    assert f"skipping {REFUSAL}" in boot["all"].stderr
    boot.assert_clean()


@pytest.mark.parametrize("check", ["named", "alone"])
def test_it_is_an_error_when_it_is_named_or_the_only_one(boot, check):
    boot.output(check, status=1)
    [line] = boot[check].stderr.splitlines()
    assert line.startswith(f"ibdk-testpmd: {REFUSAL}")
