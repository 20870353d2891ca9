"""Our driver on VFIO exchanges traffic with stock libibverbs on the kernel's driver."""
import functools
import json
import re

import pytest

CASES = {
    "Sends.ArriveWholeAndTouchNothingElse": "rc uc ud xrc",
    "Datagrams.NameTheirSenderAndBringTheirGrh": "ud",
    "Writes.LandWhereTheyAreAddressed": "rc uc xrc",
    "Reliable.ReadsFillTheirScatterList": "rc xrc",
    "Reliable.AtomicsAgreeOnByteOrder": "rc xrc",
    "Reliable.AWritePastTheRegionIsRefusedAndChangesNothing": "rc xrc",
}


def interop(options=""):
    return f"""
        verbs-interop --gtest_output=json:/run/interop.json {options} >&2 || true
        cat /run/interop.json
    """


def cases(*transports):
    return [f"{case}/{transport}_from_{initiator}"
            for case, offered in CASES.items() for transport in transports
            if transport in offered.split() for initiator in ("ibdk", "verbs")]


def assert_passed(boot, case):
    results = {f"{suite['name']}.{test['name']}": test
               for suite in json.loads(boot.output("interop"))["testsuites"]
               for test in suite["testsuite"]}
    assert results[case]["result"] == "COMPLETED"
    assert results[case].get("failures", []) == []


@pytest.fixture(scope="module", params=["mlx5", "mlx4"])
def boot(guest, request):
    chip = request.param
    return guest(f"--sim {chip},{chip} --driver kernel,vfio", {
        "interop": interop(),
        "perf": """
            ibdk-perf --configure-subnet --op read --count 200 --tx-depth 8 --verify --json
        """,
    }, setup=f"modprobe {chip}_ib")


@pytest.fixture(scope="module")
def omni_path(omni_path_guest):
    """Linux's hfi1 has an RC of its own, so here it judges our transport too."""
    @functools.cache
    def boot_with(options, command):
        return omni_path_guest(options, {"interop": command})
    return boot_with


@pytest.mark.parametrize("case", cases("rc", "uc", "ud", "xrc"))
def test_traffic_is_verified(boot, case):
    assert_passed(boot, case)


@pytest.mark.parametrize("case", cases("rc", "uc", "ud"))
def test_omni_path_traffic_is_verified(omni_path, case):
    boot = omni_path("", interop("--gtest_filter=-*xrc*"))
    assert_passed(boot, case)
    boot.assert_clean()


def test_omni_path_rc_is_verified_despite_loss(omni_path):
    boot = omni_path("--loss 0.01", "verbs-interop --gtest_filter=*/rc_* --gtest_repeat=4")
    output = boot.output("interop")
    assert output.count(f"[  PASSED  ] {len(cases('rc'))} tests") == 4
    assert int(re.search(r"^retransmits: (\d+)", output, re.M)[1]) > 0
    boot.assert_clean()


def test_perf_runs_on_vfio_and_hugepages_and_admits_what_it_cannot_count(boot):
    report = json.loads(boot.output("perf"))
    assert (report["completed"], report["verified"], report["hugepages"]) == (200, True, True)
    assert report["retransmits"] is None


def test_no_model_saw_a_violation(boot):
    boot.assert_clean()
