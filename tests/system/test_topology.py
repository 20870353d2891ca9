"""Debian's ibnetdiscover and OpenSM judge what the simulator makes of a topology."""
import itertools

import pytest

from served import parse_topology

SPEEDS = ["SDR", "DDR", "QDR", "FDR10", "FDR", "EDR", "HDR", "NDR"]
RATES = [f"{lanes}x{speed}" for lanes, speed in itertools.product([1, 2, 4, 8, 12], SPEEDS)]


def every_rate():
    """One switch, and a host for each width and speed."""
    switch = [f'Switch {len(RATES)} "S-{0x500:016x}" # "hub" base port 0 lid 100 lmc 0']
    hosts = []
    for port, rate in enumerate(RATES, 1):
        guid = 0x1000 * port
        switch.append(f'[{port}] "H-{guid:016x}"[1]({guid + 1:x}) # "node" lid {port} {rate}')
        hosts += [f'Ca 1 "H-{guid:016x}" # "node"',
                  f'[1]({guid + 1:x}) "S-{0x500:016x}"[{port}] # lid {port} lmc 0 "hub" '
                  f'lid 100 {rate}']
    return "\n".join(switch + hosts) + "\n"


@pytest.mark.parametrize("options", [[], ["--opensm"]])
def test_every_width_and_speed_is_discovered_as_written(run, tmp_path, options):
    path = tmp_path / "rates.topo"
    path.write_text(every_rate())

    found = run("ibdk-run", "--topology", path, *options, "--", "ibnetdiscover").stdout

    nodes, links = parse_topology(found)
    assert {link[-1] for link in links} == set(RATES)
    assert (nodes, links) == parse_topology(every_rate())
    assert '"hub" base port 0 lid 100 lmc 0' in found


@pytest.mark.parametrize("tree", ["32,radix=8", "128,radix=8"])
def test_opensms_fat_tree_engine_accepts_a_generated_tree(run, tree):
    log = run("ibdk-run", "--topology", f"fat-tree:{tree}", "--opensm", "--opensm-arg=-Rftree",
              "--", "sh", "-c", 'cat "$IBDK_OPENSM_LOG"').stdout

    assert "ftree tables configured on all switches" in log
    assert "ERR" not in log


def test_opensm_programs_lmc_and_quality_of_service(run):
    script = ('smpquery -D portinfo 0; smpquery -D vlarb 0,1 1; '
              '! grep ERR "$IBDK_OPENSM_LOG"')
    output = run("ibdk-run", "--topology", "fat-tree:8,radix=4", "--opensm",
                 "--opensm-arg=--lmc=2", "--opensm-arg=--qos", "--", "sh", "-c", script).stdout

    assert "LMC:.............................2" in output
    assert "WEIGHT: |0x4 |0x0 |0x0 " in output  # OpenSM's default for high priority


def test_a_wrong_file_gets_one_line_with_its_place_and_cause(run, tmp_path):
    path = tmp_path / "cut.topo"
    path.write_text(every_rate().rpartition("Ca 1")[0])

    result = run("ibdk-run", "--topology", path, "--", "true", status=1)

    assert result.stderr.count("\n") == 1
    assert f"cut.topo, line {len(RATES) + 1}:" in result.stderr
    assert "cut short" in result.stderr
