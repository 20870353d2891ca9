"""Linux's own mlx4 drivers, OpenSM and the stock tools judge the ConnectX-3 model."""
import re

import pytest

SETUP = "CHIP=mlx4; . linux_guest.sh"
PINGPONGS = {
    "rc": "ibv_rc_pingpong --events --chk --iters 300",
    "rc inline": "ibv_rc_pingpong --events --chk --iters 20 --size 100",
    "uc": "ibv_uc_pingpong --events --chk --iters 20",
    "ud": "ibv_ud_pingpong --events --chk --iters 20",
    "srq": "ibv_srq_pingpong --events --chk --iters 40 --num-qp 4",
    "xsrq": "ibv_xsrq_pingpong --events --num_tests 5",
}
PERFTESTS = ["ib_write_bw", "ib_read_bw", "ib_atomic_bw"]


@pytest.fixture(scope="module")
def boot(guest):
    # The second adapter, which the servers run on, has entries of 64 bytes.
    return guest("--sim mlx4,mlx4:wide-entries --driver kernel --trace-commands", {
        "load": "modprobe mlx4_ib; wait_for 60 'ibstat mlx4_1 >/dev/null 2>&1'; ibstat mlx4_1",
        "opensm": "start_opensm",
        "ibstat": "ibstat mlx4_1",
        "ibping": "ibping_to mlx4_1",
        "perfquery": "perfquery -C mlx4_0 $(lid_of mlx4_1) 1",
        **{name: f"pair mlx4_1 {command}" for name, command in PINGPONGS.items()},
        **{name: f"pair mlx4_1 {name} --iters 20 --CPU-freq" for name in PERFTESTS},
        "ipoib": """
            modprobe ib_ipoib
            left=$(ls /sys/class/infiniband/mlx4_0/device/net | head -1)
            right=$(ls /sys/class/infiniband/mlx4_1/device/net | head -1)
            ip netns add far
            ip link set "$right" netns far
            ip address add 10.4.0.1/24 dev "$left"
            ip link set "$left" up
            ip -n far address add 10.4.0.2/24 dev "$right"
            ip -n far link set "$right" up
            wait_for 60 'ping -c 1 -W 2 10.4.0.2 >/dev/null'
            ping -c 3 -i 0.2 -s 1800 10.4.0.2
            ip -n far link set "$right" netns 1
        """,
        "unload": """
            rmmod ib_ipoib || true
            unload_driver
        """,
    }, setup=SETUP, timeout=420)


def test_no_rule_of_the_model_is_broken(boot):
    boot.assert_clean()


def test_both_adapters_probe_with_no_error_or_warning(boot):
    assert boot.output("load").count("State: Initializing") == 2
    greeting = "Mellanox ConnectX|Initializing|enabling device|PCIe bandwidth|counter index|renamed"
    assert [line for line in boot.kernel_log.splitlines()
            if re.search(r"mlx4|infiniband|WARNING|BUG|DMAR:.*fault", line)
            and not re.search(greeting, line)] == []


def test_no_command_is_refused(boot):
    outcomes = re.findall(r"^ibdk-guest: sim\d: (\w+) op_mod=\w+: (.*)$", boot.process.stderr, re.M)
    assert ("INIT_HCA", "ok") in outcomes
    assert [outcome for outcome in outcomes if outcome[1] != "ok"] == []


def test_opensm_activates_both_ports(boot):
    assert "SUBNET UP" in boot.output("opensm")
    assert boot.output("ibstat").count("State: Active") == 2


def test_management_traffic_passes(boot):
    assert "5 received" in boot.output("ibping")
    assert re.search(r"PortRcvPkts:\.+[1-9]", boot.output("perfquery"))


@pytest.mark.parametrize("name", PINGPONGS)
def test_pingpong(boot, name):
    assert re.search(r"iters in|success", boot.output(name))
    assert "invalid data" not in boot[name].stdout + boot[name].stderr


@pytest.mark.parametrize("name", PERFTESTS)
def test_perftest(boot, name):
    assert re.search(r"^ *\d+ +20 ", boot.output(name), re.M)


def test_ping_over_ipoib(boot):
    assert "3 received" in boot.output("ipoib")


def test_the_modules_unload_and_give_everything_back(boot):
    boot.output("unload")
    assert boot.process.stderr.count("UNMAP_FA op_mod=0x0: ok") == 2
