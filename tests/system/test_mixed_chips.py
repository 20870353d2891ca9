"""The programs on chips other than mlx5, and between two different chips."""
import json
from collections import Counter

import pytest
from served import fields, serving


@pytest.mark.parametrize("chips, pkeys", [
    ("mlx4,mlx5", 128), ("mlx5,mlx4", 128), ("mlx4,mlx4:wide-entries", 8), ("hfi1,hfi1", 8)])
def test_gsi_traffic_runs_on_every_partition(run, chips, pkeys):
    count = 100 * pkeys
    report = json.loads(run("ibdk-testpmd", "--sim", chips, "--pkeys", pkeys, "--count", count,
                            "--timeout-ms", 10000, "--json").stdout)
    assert (report["completed"], report["errors"], report["foreign_source_qpn"]) == (count, 0, 0)
    assert Counter(row["completed"] for row in report["pkeys"]) == {100: pkeys}


@pytest.mark.parametrize("chips", ["mlx4,mlx5", "mlx5,mlx4"])
@pytest.mark.parametrize("op", ["send", "write", "read", "atomic"])
def test_rc_traffic_crosses_between_chips_despite_loss(run, chips, op):
    report = json.loads(run("ibdk-perf", "--sim", chips, "--op", op, "--size", 9000, "--count", 500,
                            "--verify", "--loss", 0.01, "--json").stdout)
    assert (report["completed"], report["errors"], report["verified"]) == (500, 0, True)


def test_opensm_on_an_mlx4_node_activates_the_subnet():
    with serving("--sim", "mlx4,mlx5", "--no-configure-subnet") as server, server.opensm():
        assert "state 3 SMINFO_MASTER" in server.run("sminfo")
        manager = fields(server.run("smpquery", "-C", "mlx4_0", "-D", "portinfo", "0", 1))
        other = fields(server.run("smpquery", "-C", "mlx5_0", "-D", "portinfo", "0", 1))
    assert (manager["LinkState"], other["LinkState"]) == ("Active", "Active")
    assert other["SMLid"] == manager["Lid"] != other["Lid"]
