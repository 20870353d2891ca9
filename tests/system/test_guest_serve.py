"""ibdk-serve on a VFIO-bound adapter, against Linux's own MAD stack on another."""
import re

import pytest

LENGTHS = [257, 472, 4000, 100_000]
SETUP = rf"""
    export OSM_CACHE_DIR=/run OSM_TMP_DIR=/run
    lengths="{' '.join(map(str, LENGTHS))}"
    lid() {{ "$@" ibstat | sed -n 's/.*Base lid: //p'; }}
    active() {{ "$@" ibstat | grep -q 'State: Active'; }}
    as() {{ setpriv --reuid=$1 --regid=$1 "${{@:2}}"; }}
"""


@pytest.fixture(scope="module")
def boot(guest):
    return guest("--sim mlx5,mlx5 --driver kernel,vfio", {
        "before": "ibstat",
        "serve": """
            ibdk-serve --group 4000 </dev/null >/run/serve.out 2>/run/serve.err &
            echo $! >/run/serve.pid
            wait_for 120 grep -q IBDK_SERVER /run/serve.out || cat /run/serve.err >&2
            ibdk-run -- ibstat""",
        "opensm": """
            ibdk-run -- opensm -d2 --log_file /run/opensm.log >/dev/null &
            echo $! >/run/opensm.pid
            wait_for 120 "grep -qs 'SUBNET UP' /run/opensm.log"
            wait_for 60 active
            ibstat""",
        "sminfo": "sminfo; lid ibdk-run --",
        "our sa": "saquery NR; saquery PIR",
        "osmtest": """
            cd /run
            osmtest -f c -l /run/osmtest.log
            osmtest -f v -l /run/osmtest.log""",
        "to the kernel": """
            umad-transfer serve >/run/kernel.ready &
            wait_for 60 grep -q ready /run/kernel.ready
            ibdk-run -- umad-transfer "$(lid)" $lengths""",
        "from the kernel": """
            ibdk-run -- umad-transfer serve >/run/ours.ready &
            wait_for 60 grep -q ready /run/ours.ready
            umad-transfer "$(lid ibdk-run --)" $lengths
            kill $!""",
        "death": """
            kill -9 "$(</run/opensm.pid)"
            ours=$(lid ibdk-run --)
            wait_for 60 "! smpquery portinfo $ours | grep -q 'IsSM$'"
            smpquery portinfo "$ours" """,
        "the kernel's sa": """
            opensm -d2 --log_file /run/kernel-sm.log >/dev/null &
            wait_for 120 "grep -qs 'SUBNET UP' /run/kernel-sm.log"
            ibdk-run -- saquery NR
            ibdk-run -- saquery PIR""",
        "member": "as 1234 --groups=4000 ibdk-run --server /run/ibdk -- ibstat",
        "member's quit": "as 1234 --groups=4000 ibdk-console --server /run/ibdk quit",
        "stranger": "as 1234 --clear-groups ibdk-run --server /run/ibdk -- ibstat",
        "root": """
            as 1234 --clear-groups ibdk-serve --topology fat-tree:2 --directory /tmp/theirs \
                </dev/null >/run/theirs.out &
            wait_for 120 grep -q IBDK_SERVER /run/theirs.out
            as 1234 --clear-groups ibdk-console --server /tmp/theirs clients
            ibdk-console --server /tmp/theirs clients""",
        "stop": """
            ibdk-console quit
            wait_for 60 "! test -e /run/ibdk"
            cat /run/serve.err""",
    }, setup=SETUP, timeout=600)


def test_opensm_on_our_adapter_activates_the_kernels(boot):
    assert "State: Initializing" in boot.output("before")
    assert "State: Initializing" in boot.output("serve")
    assert "State: Active" in boot.output("opensm")
    manager, our_lid = boot.output("sminfo").splitlines()
    assert re.search(f"sm lid {our_lid} .*SMINFO_MASTER", manager)


@pytest.mark.parametrize("check", ["our sa", "the kernel's sa"])
def test_tables_of_many_segments_cross_between_the_two_stacks(boot, check):
    assert boot.output(check).count("NodeRecord dump") == 3
    assert boot.output(check).count("PortInfoRecord dump") >= 5


def test_osmtest_on_the_kernels_stack_accepts_our_manager(boot):
    assert boot.output("osmtest").count('" PASS') == 2


@pytest.mark.parametrize("check", ["to the kernel", "from the kernel"])
def test_long_requests_and_replies_arrive_intact(boot, check):
    assert boot.output(check).splitlines() == [f"{length} bytes each way" for length in LENGTHS]


def test_the_managers_death_clears_is_sm(boot):
    assert "CapMask" in boot.output("death")


def test_only_the_servers_user_and_the_named_group_are_admitted(boot):
    assert "State: Active" in boot.output("member")
    assert "only the server's own user" in boot["member's quit"].stderr
    assert boot.output("stranger", status=1) == ""
    assert boot.output("root", status=1) == "no clients"
    for check in ["stranger", "root"]:
        assert "admits only its own user" in boot[check].stderr


def test_the_server_stops_cleanly(boot):
    assert "serving 1 adapter" in boot.output("stop")
    boot.assert_clean()


def test_the_kernel_passes_the_tests_that_the_dropin_is_held_to(guest):
    boot = guest("--sim mlx5,mlx5 --driver kernel", {"tests": """
        opensm --once --log_file /run/opensm.log >/dev/null
        wait_for 60 "test \\$(ibstat | grep -c 'State: Active') = 2"
        umad-tests --gtest_filter='Umad.*'"""}, setup=SETUP, timeout=600)
    assert re.search(r"PASSED  \] [1-9]", boot.output("tests"))
    boot.assert_clean()
