"""What a MAD and a node cost in ibdk-serve when there are ten times as many nodes."""
import contextlib
import time
from collections.abc import Callable
from typing import Any

import simulators
from figures import Figure, Row
from programs import Context, Failure, progress, run_json

FLAT = 1.5
# Three-level trees by their hosts: their nodes, and the six-hop routes that reach every host.
TREES = {972: (1116, "1,19,19,1-27,1-18,1-18"), 11664: (13284, "1,19,19,1-36,1-18,1-18")}
# Nanoseconds for a MAD, and KiB for a node.
Cost = tuple[float, float]


def probe(context: Context, simulator: simulators.Simulator, *options: object) -> dict[str, Any]:
    return run_json([context.program("ibdk-umad-rate"), "--window", 64, *options],
                    context.seconds + 60, simulator.stack).report


def tree_cost(context: Context, hosts: int) -> Cost:
    nodes, routes = TREES[hosts]
    with simulators.ibdk(context, "fat-tree:1") as simulator:
        probe(context, simulator, "--duration", min(context.seconds, 0.1))
        empty_mib = simulator.peak_mib()
    with simulators.ibdk(context, f"fat-tree:{hosts}") as simulator:
        if probe(context, simulator, "--route", routes, "--count", 2 * 11664)["nodes"] != hosts:
            raise Failure(f"the routes {routes} do not reach all {hosts} hosts")
        report = probe(context, simulator, "--route", routes, "--duration", context.seconds)
        return 1e9 / report["rate_per_s"], (simulator.peak_mib() - empty_mib) * 1024 / nodes


def open_hosts_cost(context: Context, count: int) -> Cost:
    """The others each have a chip, the driver and a waiting client."""
    def agents() -> int:
        clients = run_json([context.program("ibdk-console"), "--json", "clients"], 60,
                           simulator.stack).report["clients"]
        return sum(client["agents"] != 0 for client in clients)

    with simulators.ibdk(context, "fat-tree:648") as simulator, contextlib.ExitStack() as clients:
        empty_mib = simulator.peak_mib()
        for host in range(count):
            clients.enter_context(simulators.background(
                [context.program("ibdk-run"), "--node", f"host{host}", "--",
                 simulators.tool("ibping", "infiniband-diags"), "--Server"], simulator.stack))
        deadline = time.monotonic() + 120
        while agents() != count:
            if time.monotonic() > deadline:
                raise Failure(f"only {agents()} of {count} hosts have got their clients")
            time.sleep(0.05)
        report = probe(context, simulator, "--route", "1,19,36,18", "--duration", context.seconds)
        used_mib = simulator.peak_mib() - empty_mib
    return 1e9 / report["rate_per_s"], used_mib * 1024 / count


def compare(context: Context, cost: Callable[[Context, int], Cost], few: int, many: int,
            what: str, each: str) -> list[Row]:
    progress(f"{few:,} and {many:,} {what}")
    samples = [(cost(context, many), cost(context, few)) for _ in range(min(context.rounds, 3))]
    return [Row(f"{name} among {many:,} {what}", unit,
                Figure([large[index] for large, _ in samples]), f"ours among {few:,}",
                Figure([small[index] for _, small in samples]), FLAT, at_most=True)
            for index, (name, unit) in enumerate((("A MAD", "ns"), (f"Memory for {each}", "KiB")))]


def rows(context: Context, open_hosts: int = 30) -> list[Row]:
    return (compare(context, tree_cost, min(TREES), max(TREES), "hosts", "a node") +
            compare(context, open_hosts_cost, open_hosts, 10 * open_hosts, "hosts with chips",
                    "a host"))
