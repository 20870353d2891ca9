"""GSI transactions through library, driver, model and switch, against ibsim's round trips."""
from functools import partial

import simulators
from figures import Figure, Row, interleave
from programs import Context, Outcome, progress, run_json
from umad import Side

# With 512, client and server both block in a send once their sockets are full.
IBSIM_WINDOWS = 8, 16, 32, 64, 128, 256
# All on one core, where ibsim and its client have two.
OUR_SETTINGS = [f"--burst {burst} --window {window} --doorbell plain"
                for burst, window in ((64, 128), (128, 256), (256, 512), (512, 1024))]
USUAL_WINDOW = 100
MEMORY_LIMIT_MIB = 128


def testpmd(context: Context, setting: str, pkeys: int = 1, share: float = 1) -> Outcome:
    """Runs for a `share` of the usual time."""
    seconds = context.seconds * share
    # Resident memory leaves hugepages out, so they would hide part of it.
    return run_json([context.program("ibdk-testpmd"), "--no-huge", "--", "--sim", "mlx5,mlx5",
                     "--pkeys", pkeys, *setting.split(), "--duration", seconds, "--json"],
                    seconds + 120)


def rate(outcome: Outcome) -> float:
    return float(outcome.report["rate_per_s"])


def best_setting(context: Context, pkeys: int) -> str:
    rates = {}
    for setting in OUR_SETTINGS:
        rates[setting] = max(rate(testpmd(context, setting, pkeys, 0.5)) for _ in range(3))
        progress(f"ibdk-testpmd --pkeys {pkeys} {setting}: {rates[setting]:,.0f} per second")
    return max(rates, key=rates.__getitem__)


def best_for_ibsim(peer: Side) -> tuple[str, int]:
    """Its quickest placement and window."""
    rates = {}
    for window in IBSIM_WINDOWS:
        for placement in simulators.PLACEMENTS:
            rates[placement, window] = peer.rate(placement, window)
            progress(f"ibsim, window {window}, {placement}: "
                     f"{rates[placement, window]:,.0f} per second")
    return max(rates, key=rates.__getitem__)


def rate_rows(context: Context, ibsim: Side) -> list[Row]:
    placement, window = best_for_ibsim(ibsim)
    for_one, for_many = best_setting(context, 1), best_setting(context, 128)
    peaks = []

    def on_many() -> float:
        outcome = testpmd(context, for_many, 128)
        peaks.append(outcome.peak_mib)
        return rate(outcome)

    progress("rounds of ibdk-testpmd and ibsim")
    # A shared machine's pace wanders, so these rows get more samples than the rest.
    one, many, peer = interleave(2 * context.rounds - 1, lambda: rate(testpmd(context, for_one)),
                                 on_many, lambda: ibsim.rate(placement, window))
    return [
        Row("GSI transactions", "per second", one, f"ibsim, window {window}, {placement}", peer,
            25, for_one, headline=True),
        Row("GSI transactions on 128 P_Keys", "per second", many, "ours on one", one, 0.7,
            for_many, headline=True),
        Row("Peak memory on 128 P_Keys", "MiB", Figure(peaks), "the limit",
            Figure([MEMORY_LIMIT_MIB]), 1, for_many, at_most=True),
    ]


def core_rows(context: Context) -> list[Row]:
    progress("ibdk-testpmd on two cores")
    setting = "--burst 256 --window 1024 --doorbell plain"
    one, lcores, thread = interleave(context.rounds, *(
        partial(lambda more: rate(testpmd(context, f"{setting} {more}")), more)
        for more in ("", "--nb-cores 2", "--sim-thread")))
    return [Row(f"GSI transactions {name}", "per second", figure, "ours on one lcore", one,
                setting=setting)
            for name, figure in (("on two lcores", lcores),
                                 ("with the models on a second core", thread))]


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
    with simulators.fat_tree_file(context, 2) as topology, simulators.ibsim(topology) as ibsim:
        found = rate_rows(context, Side(context, "ibsim", ibsim))
    return [*found, *core_rows(context), *window_rows(context)]
