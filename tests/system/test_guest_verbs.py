"""Our driver on VFIO exchanges traffic with stock libibverbs on the kernel's driver."""
import json

import pytest

CASES = {
    "Sends.ArriveWholeAndTouchNothingElse": "rc uc ud xrc",
    "Datagrams.NameTheirSenderAndBringTheirGrh": "ud",
    "Writes.LandWhereTheyAreAddressed": "rc uc xrc",
    "Reliable.ReadsFillTheirScatterList": "rc xrc",
    "Reliable.AtomicsAgreeOnByteOrder": "rc xrc",
    "Reliable.AWritePastTheRegionIsRefusedAndChangesNothing": "rc xrc",
}


@pytest.fixture(scope="module")
def boot(guest):
    return guest("--sim mlx5,mlx5 --driver kernel,vfio", {
        "interop": """
            verbs-interop --gtest_output=json:/run/interop.json >&2 || true
            cat /run/interop.json
        """,
        "perf": """
            ibdk-perf --configure-subnet --op read --count 200 --tx-depth 8 --verify --json
        """,
    })


@pytest.mark.parametrize("initiator", ["ibdk", "verbs"])
@pytest.mark.parametrize("case, transport", [
    (case, transport) for case, transports in CASES.items() for transport in transports.split()])
def test_traffic_is_verified(boot, case, transport, initiator):
    results = {f"{suite['name']}.{test['name']}": test
               for suite in json.loads(boot.output("interop"))["testsuites"]
               for test in suite["testsuite"]}
    result = results[f"{case}/{transport}_from_{initiator}"]
    assert result["result"] == "COMPLETED"
    assert result.get("failures", []) == []


def test_perf_runs_on_vfio_and_hugepages_and_admits_what_it_cannot_count(boot):
    report = json.loads(boot.output("perf"))
    assert (report["completed"], report["verified"], report["hugepages"]) == (200, True, True)
    assert report["retransmits"] is None


def test_no_model_saw_a_violation(boot):
    boot.assert_clean()
