"""Verified RC traffic through driver, models and switch. doc/benchmarks/perf.md has the method."""
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from figures import Figure, Row, interleave
from programs import Context, Failure, Outcome, progress, run_json

Setting = TypeVar("Setting")

WRITE = "--op write --size 65536 --two-payloads"
WRITE_DEPTHS = 1, 2, 4, 8
COPY_PIECES = 4096, 16384, 65536
SMALL_SIZE = 64
PERCENTILES = {"median": "p50", "p99": "p99", "p99_9": "p99.9"}
USUAL_QPS = 100
# Messages in a second, roughly. They only set the length of a sample.
WRITE_PACE, LATENCY_PACE, SEND_PACE = 120_000, 200_000, {"mlx5": 2_000_000, "hfi1": 500_000}


def perf(context: Context, setting: str, messages: float, *, chip: str = "mlx5", qps: int = 1,
         hugepages: bool = False) -> Outcome:
    """One run, in which every message must have been checked."""
    eal = [] if hugepages else ["--no-huge", "--"]
    outcome = run_json([context.program("ibdk-perf"), *eal, "--sim", f"{chip},{chip}",
                        *setting.split(), "--qp", qps, "--count", max(round(messages / qps), 16),
                        "--verify", "--json"], 20 * context.seconds + 120)
    if not outcome.report["verified"]:
        raise Failure(f"ibdk-perf {setting} did not verify its messages")
    return outcome


def result(outcome: Outcome) -> dict[str, Any]:
    return dict(outcome.report["results"][0])


def write_rate(context: Context, depth: int, seconds: float, hugepages: bool = False) -> float:
    outcome = perf(context, f"{WRITE} --tx-depth {depth}", WRITE_PACE * seconds,
                   hugepages=hugepages)
    if outcome.report["hugepages"] != hugepages:
        raise Failure("the free hugepages were taken during the run")
    return float(result(outcome)["bytes_per_s"]) / 1e9


def copy_rate(context: Context, depth: int, piece: int, seconds: float) -> float:
    # As many buffers as ibdk-perf has.
    outcome = run_json([context.program("ibdk-copy-crc"), "--sources", 2, "--targets",
                        2 * depth + 1, "--piece", piece, "--duration", seconds], seconds + 60)
    return float(outcome.report["bytes_per_s"]) / 1e9


def fastest(settings: tuple[Setting, ...], rate: Callable[[Setting], float]) -> Setting:
    return max(settings, key=lambda setting: max(rate(setting) for _ in range(2)))


def write_rows(context: Context) -> list[Row]:
    trial = context.seconds / 4
    depth = fastest(WRITE_DEPTHS, lambda depth: write_rate(context, depth, trial))
    piece = fastest(COPY_PIECES, lambda piece: copy_rate(context, depth, piece, trial))
    progress(f"RC writes, {depth} in flight, and copies in pieces of {piece} bytes")
    ours, peer = interleave(context.rounds, lambda: write_rate(context, depth, context.seconds),
                            lambda: copy_rate(context, depth, piece, context.seconds))
    return [Row("RC writes of 64 KiB through the models", "GB/s", ours, "memcpy plus CRC-32", peer,
                0.3, f"--tx-depth {depth}; pieces of {piece} bytes", headline=True)]


def latency_rows(context: Context) -> list[Row]:
    progress("latency of RC sends and of UDP")
    count = max(round(LATENCY_PACE * context.seconds), 1000)
    setting = f"--op send --latency --size {SMALL_SIZE}"
    ours, peer = [], []
    for _ in range(context.rounds):
        ours.append(result(perf(context, setting, count))["latency_us"])
        peer.append(run_json([context.program("ibdk-udp-latency"), "--size", SMALL_SIZE,
                              "--count", count], 20 * context.seconds + 60).report)
    return [Row(f"Latency of an RC send of {SMALL_SIZE} bytes through the models, {name}", "µs",
                Figure([run[key] for run in ours]), "UDP over loopback",
                Figure([run[key] for run in peer]), setting=setting)
            for key, name in PERCENTILES.items()]


def hugepage_rows(context: Context) -> list[Row]:
    if not perf(context, WRITE, 1, hugepages=True).report["hugepages"]:
        progress("no row for hugepages, as too few are free: reserve them with "
                 "'dpdk-hugepages.py -p 2M --setup 512M'")
        return []
    progress("RC writes on hugepages and on small pages")
    # So many are in flight that their pages do not fit the TLB.
    rate = partial(write_rate, context, 128, context.seconds / 2)
    huge, small = interleave(context.rounds, lambda: rate(True), lambda: rate(False))
    return [Row("RC writes of 64 KiB over 16 MiB, on hugepages", "GB/s", huge,
                "ours on 4 KiB pages", small, setting="--tx-depth 128")]


def qp_rows(context: Context, chip: str) -> list[Row]:
    few, many = USUAL_QPS, 10 * USUAL_QPS
    progress(f"RC sends on {few} and {many} pairs of {chip} QPs")
    setting = f"--op send --size {SMALL_SIZE} --tx-depth 16 --cq-mod 16"
    messages = max(SEND_PACE[chip] * context.seconds, 16 * many)
    rounds = [{qps: perf(context, setting, messages, chip=chip, qps=qps) for qps in (few, many)}
              for _ in range(context.rounds)]
    base_mib = perf(context, setting, messages, chip=chip).peak_mib

    def time(qps: int) -> Figure:
        return Figure([1e9 / result(runs[qps])["rate_per_s"] for runs in rounds])

    def memory(qps: int) -> Figure:
        return Figure([(runs[qps].peak_mib - base_mib) * 1024 / (2 * (qps - 1)) for runs in rounds])

    return [Row(f"{name} on {many:,} pairs of {chip} QPs, end to end", unit, figure(many),
                f"ours on {few}", figure(few), 1.5, setting, at_most=True)
            for name, unit, figure in (("Time per RC send", "ns", time),
                                       ("Memory per QP", "KiB", memory))]


def rows(context: Context) -> list[Row]:
    return [*write_rows(context), *latency_rows(context), *hugepage_rows(context),
            *qp_rows(context, "mlx5"), *qp_rows(context, "hfi1")]
