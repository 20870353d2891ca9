"""GSI transactions through library, driver, model and switch, against ibsim's round trips."""
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import simulators
from figures import Figure, Row, interleave
from programs import Context, Outcome, progress, run_json
from umad import Side

# With 512, client and server both block in a send once their sockets are full.
IBSIM_WINDOWS = 16, 32, 64, 128, 256
OUR_SETTINGS = [f"--burst {burst} --window {window} --doorbell plain"
                for burst, window in ((128, 256), (128, 512), (256, 512), (512, 1024))]
USUAL_WINDOW = 100
MEMORY_LIMIT_MIB = 128


def testpmd(context: Context, setting: str, pkeys: int = 1) -> Outcome:
    seconds = context.seconds
    # Resident memory leaves hugepages out, so they would hide part of it.
    return run_json([context.program("ibdk-testpmd"), "--no-huge", "--", "--sim", "mlx5,mlx5",
                     "--pkeys", pkeys, *setting.split(), "--duration", seconds, "--json"],
                    seconds + 120)


def rate(outcome: Outcome) -> float:
    return float(outcome.report["rate_per_s"])


@dataclass(frozen=True)
class Contender:
    setting: str
    rate: Callable[[], float]


def quickest(contenders: Iterable[Contender]) -> Contender:
    def trial(contender: Contender) -> float:
        found = max(contender.rate() for _ in range(2))
        progress(f"{contender.setting}: {found:,.0f} per second")
        return found

    return max(contenders, key=trial)


def finalists(context: Context, ibsim: Side) -> dict[str, list[Contender]]:
    """The quickest window for each way of using the cores. Which of those is best depends on how
    near each other the cores are, which changes from second to second in a virtual machine."""
    def ours(pkeys: int, setting: str) -> Contender:
        return Contender(setting, lambda: rate(testpmd(context, setting, pkeys)))

    def peer(placement: str, window: int) -> Contender:
        return Contender(f"window {window}, {placement}", lambda: ibsim.rate(placement, window))

    found: dict[str, list[Contender]] = {}
    for name, pkeys in ("one", 1), ("many", 128):
        progress(f"ibdk-testpmd --pkeys {pkeys}")
        found[name] = [quickest(ours(pkeys, setting + cores) for setting in OUR_SETTINGS)
                       for cores in ("", " --sim-thread")]
    progress("ibsim")
    found["ibsim"] = [quickest(peer(placement, window) for window in IBSIM_WINDOWS)
                      for placement in simulators.PLACEMENTS]
    found["lcores"] = [ours(1, found["one"][0].setting + " --nb-cores 2")]
    return found


def rate_rows(context: Context, ibsim: Side) -> list[Row]:
    groups = finalists(context, ibsim)
    progress("rounds of ibdk-testpmd and ibsim")
    # Many short samples, since a shared machine's pace wanders.
    figures = iter(interleave(3 * context.rounds,
                              *(each.rate for group in groups.values() for each in group)))
    results = {name: [(next(figures), each.setting) for each in group]
               for name, group in groups.items()}
    (one, for_one), (many, for_many), (peer, for_peer), (lcores, for_lcores) = (
        max(results[name], key=lambda result: result[0].median)
        for name in ("one", "many", "ibsim", "lcores"))
    (one_core, for_one_core), (two_cores, for_two_cores) = results["one"]
    return [
        Row("GSI transactions", "per second", one, f"ibsim, {for_peer}", peer, 25, for_one,
            headline=True),
        Row("GSI transactions on 128 P_Keys", "per second", many, "ours on one", one, 0.7,
            for_many, headline=True),
        Row("GSI transactions with everything on one core", "per second", one_core,
            f"ibsim, {for_peer}", peer, setting=for_one_core),
        Row("GSI transactions with the models on a second core", "per second", two_cores,
            "ours on one core", one_core, setting=for_two_cores),
        Row("GSI transactions on two lcores", "per second", lcores, "ours on one core", one_core,
            setting=for_lcores),
    ]


def memory_row(context: Context) -> Row:
    setting = OUR_SETTINGS[-1]
    peaks = [testpmd(context, setting, 128).peak_mib for _ in range(context.rounds)]
    return Row("Peak memory on 128 P_Keys", "MiB", Figure(peaks), "the limit",
               Figure([MEMORY_LIMIT_MIB]), 1, setting, at_most=True)


def window_rows(context: Context) -> list[Row]:
    few, many = USUAL_WINDOW, 10 * USUAL_WINDOW
    progress(f"ibdk-testpmd with {few} and {many} transactions under way")
    setting = f"--burst {few} --doorbell plain"
    rounds = [{window: testpmd(context, f"{setting} --window {window} --ring-size {4 * window}")
               for window in (few, many)} for _ in range(context.rounds)]

    def time(window: int) -> Figure:
        return Figure([1e9 / rate(runs[window]) for runs in rounds])

    def memory(window: int) -> Figure:
        return Figure([runs[window].peak_mib for runs in rounds])

    return [Row(f"{name} with {many:,} GSI transactions under way on each port", unit,
                figure(many), f"ours with {few}", figure(few), 1.5, setting, at_most=True)
            for name, unit, figure in (("Time for each", "ns", time),
                                       ("Peak memory", "MiB", memory))]


def rows(context: Context) -> list[Row]:
    context = replace(context, seconds=context.seconds / 3)
    with simulators.fat_tree_file(context, 2) as topology, simulators.ibsim(topology) as ibsim:
        found = rate_rows(context, Side(context, "ibsim", ibsim))
    return [*found, memory_row(context), *window_rows(context)]
