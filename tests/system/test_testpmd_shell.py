"""ibdk-testpmd's shell, from a pipe and on a terminal."""
import json
import os
import pty
import re
import select
import subprocess
import termios

import pytest

COMMAND = "ibdk-testpmd", "--sim", "mlx5,mlx5", "-i"


@pytest.fixture
def shell(run):
    def call(*lines, options="", status=0):
        return run(*COMMAND, *options.split(), input="\n".join(lines), status=status)
    return call


def answers(output):
    """What each command printed, in order."""
    return [part.partition("\n")[2] for part in output.split("testpmd> ")[1:]]


def table(text):
    """{pkey: (sent, completed, errors)}"""
    rows = re.findall(r"^ +(0x\w{4}) +\w+ +(\d+) +(\d+) +(\d+) +\d+$", text, re.M)
    return {int(key, 16): tuple(map(int, figures)) for key, *figures in rows}


def counters(text):
    return {name: int(value) for name, value in re.findall(r"^(\w+): (\d+)$", text, re.M)}


def qp_keys(text):
    keys = re.findall(r"^ +\w+ +0x\w+ +0x1 +RTS +(0x\w+)", text, re.M)
    return sorted(int(key, 16) for key in keys)


@pytest.mark.asan
def test_the_show_commands(shell):
    info, pkeys, qps = answers(shell("show port info 1", "show port pkeys 0", "show qp 0",
                                     options="--pkeys 0xffff,0x8001,0x0002").stdout)
    assert "port 1" in info and "State: Active" in info and "LID: 2," in info
    assert re.search(r"Rate: 4x \wDR", info) and "Doorbell: BlueFlame" in info
    assert re.findall(r"(\d) +(0x\w+) +(\w+)", pkeys) == [
        ("0", "0xffff", "full"), ("1", "0x8001", "full"), ("2", "0x0002", "limited")]
    assert qp_keys(qps) == [0x0002, 0x8001, 0xffff]


def test_the_doorbell_mode_is_reported(shell):
    output = shell("show port info 0", options="--doorbell plain").stdout
    assert re.search(r"^Doorbell: (?!BlueFlame)", output, re.M)


@pytest.mark.asan
def test_runs_in_several_modes_add_up_and_can_be_cleared(shell):
    output = answers(shell("set count 100", "start", "wait", "set fwd echo", "set txpkts 200",
                           "start", "wait", "show port stats 0", "clear port stats all",
                           "show port stats 0", "quit", "start").stdout)
    assert table(output[2]) == table(output[6]) == {0xffff: (100, 100, 0)}
    assert "echo forwarding" in output[5] and "size=200" in output[5]
    assert re.search(r"Sent: 100 +Completed: 100 ", output[7])
    assert re.search(r"Sent: 0 +Completed: 0 ", output[9])
    assert len(output) == 11


def test_stop_ends_every_transaction(shell):
    sent, completed, errors = table(answers(shell("start", "stop").stdout)[1])[0xffff]
    assert sent == completed > 0 and errors == 0


def test_the_end_of_input_lets_a_counted_run_finish(shell):
    report = json.loads(shell("start", options="--count 50000 --json").stdout)
    assert report["completed"] == 50000


def test_comments_blank_lines_and_crlf_are_taken(shell):
    assert "gsi forwarding" in shell("# a note\r", "", "  \r", "show config fwd\r", "").stdout


@pytest.mark.parametrize("line, words", [
    ("bogus", "Command not found: 'bogus'"),
    ("set fwd io", "Bad arguments: 'set fwd io'"),
    ("show port info 2", "'2' is not a whole number from 0 to 1"),
    ("set pkeys 0 200", "room for 128 P_Keys"),
    ("wait", "no run with a count"),
    ("start\nset fwd echo", "stop forwarding first"),
    ("start\nstart", "already started"),
    pytest.param("x" * 100_000, "characters at most", id="endless"),
])
def test_a_wrong_command_is_explained_and_the_shell_goes_on(shell, line, words):
    result = shell(line, "help", status=1)
    assert words in result.stderr
    assert "set pkeys PORT LIST" in result.stdout


def test_a_limited_member_talks_to_a_full_one_only(shell):
    output = shell("set pkeys 0 0x8001,0x0002,0x8003", "set pkeys 1 0x0001,0x0002,0x8004",
                   "start", "wait", "show port xstats 1", options="--count 60 --retries 1").stdout
    assert table(output) == {0x8001: (20, 20, 0), 0x0002: (20, 0, 20),
                             0x8003: (10, 0, 10), 0x8004: (10, 0, 10)}
    assert counters(output)["port_pkey_violations"] == 40


@pytest.mark.asan
@pytest.mark.parametrize("options", ["", "--nb-cores 2", "--sim-thread"])
def test_tables_rewritten_under_traffic_leak_nothing(shell, options):
    rewrites = [f"set pkeys all {keys}\nsleep 0.02" for keys in (32, "0x8005,0xffff,0x9000", 8) * 3]
    output = answers(shell("show port xstats 1", "start", *rewrites, "stop", "set count 800",
                           "start", "wait", "show qp 1", "show port xstats 1",
                           options=f"--pkeys 8 --timeout-ms 10 --retries 30 {options}").stdout)
    before, after = counters(output[0]), counters(output[-1])
    during = table(output[-6])
    assert all(sent == completed + errors for sent, completed, errors in during.values())
    assert during[0xffff][1] > 0
    assert list(table(output[-3]).values()) == [(100, 100, 0)] * 8
    assert qp_keys(output[-2]) == [*range(0x8001, 0x8008), 0xffff]
    assert after["mad_qps_destroyed"] > 0
    assert (after["mad_qps_created"] - after["mad_qps_destroyed"]
            == before["mad_qps_created"] - before["mad_qps_destroyed"])
    assert after["mad_posted_receives"] == before["mad_posted_receives"]
    assert after["mad_outstanding"] == after["bad_reply"] == after["bad_arrival"] == 0


@pytest.mark.tsan
@pytest.mark.parametrize("options", ["--nb-cores 2", "--sim-thread"])
def test_a_table_that_grows_under_traffic_on_two_threads_loses_nothing(shell, options):
    # The ports change one after the other, so the new key is one that the old table accepts.
    output = answers(shell(
        "start", "set pkeys all 0xffff,0x8001,0x0001", "show port stats all", "stop", "show qp 0",
        options=f"--pkeys 2 --window 8 --timeout-ms 20000 --retries 0 {options}").stdout)
    totals = table(output[-2])
    assert totals[0xffff][0] > 0
    assert all(sent == completed and errors == 0 for sent, completed, errors in totals.values())
    assert qp_keys(output[-1]) == [0x0001, 0x8001, 0xffff]


class Terminal:
    def __init__(self):
        self.master, self.slave = pty.openpty()
        self.process = subprocess.Popen(["setsid", "--ctty", *COMMAND], stdin=self.slave,
                                        stdout=self.slave, stderr=self.slave)

    def type(self, keys, until):
        os.write(self.master, keys.encode())
        seen = ""
        while until not in seen:
            assert select.select([self.master], [], [], 60)[0], seen
            seen += os.read(self.master, 4096).decode()


@pytest.mark.asan
@pytest.mark.parametrize("leave", ["quit\n", "\x03", "\x04"])
def test_a_terminal_has_completion_and_is_restored(leave):
    terminal = Terminal()
    try:
        terminal.type("", until="testpmd> ")
        terminal.type("sh\tcon\tfwd\n", until="gsi forwarding")
        terminal.type("bogus\n", until="Command not found")
        terminal.type("start\n", until="window=")
        terminal.type(leave, until="Forward statistics")
        assert terminal.process.wait(60) == 0
        assert termios.tcgetattr(terminal.master)[3] & termios.ECHO
    finally:
        terminal.process.kill()
        os.close(terminal.master)
        os.close(terminal.slave)
