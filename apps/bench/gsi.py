"""GSI transactions through library, driver, model and switch, against ibsim's round trips."""
from figures import Figure, Row, interleave
from programs import Context, Outcome, Stalled, ibsim, progress, run_json

# The same fabric as `--sim mlx5,mlx5`.
TWO_HOSTS = """\
Hca 1 "a"
[1] "switch"[1]

Hca 1 "b"
[1] "switch"[2]

Switch 8 "switch"
[1] "a"[1]
[2] "b"[1]
"""
IBSIM_WINDOWS = 1, 4, 8, 16, 32, 64, 128, 256, 512
# Like ibsim and its client, the last two use two cores.
OUR_SETTINGS = (
    "--burst 32 --window 128",
    "--burst 64 --window 256 --doorbell plain",
    "--burst 256 --window 512 --doorbell plain",
    "--burst 256 --window 1024 --doorbell plain --sim-thread",
    "--burst 256 --window 1024 --doorbell plain --nb-cores 2",
)
MEMORY_LIMIT_MIB = 128


def testpmd(context: Context, pkeys: int, setting: str) -> Outcome:
    # Resident memory leaves hugepages out, so they would hide part of it.
    return run_json([context.program("ibdk-testpmd"), "--no-huge", "--", "--sim", "mlx5,mlx5",
                     "--pkeys", pkeys, *setting.split(), "--duration", context.seconds, "--json"],
                    context.seconds + 120)


def best_setting(context: Context, pkeys: int) -> str:
    rates = {}
    for setting in OUR_SETTINGS:
        rates[setting] = testpmd(context, pkeys, setting).report["rate_per_s"]
        progress(f"ibdk-testpmd --pkeys {pkeys} {setting}: {rates[setting]:,.0f} per second")
    return max(rates, key=rates.__getitem__)


def ibsim_rate(context: Context, window: int) -> float:
    with ibsim(TWO_HOSTS) as stack:
        outcome = run_json([context.program("ibdk-umad-rate"), "--route", "1,2", "--window",
                            window, "--duration", context.seconds], context.seconds + 10, stack)
    return float(outcome.report["rate_per_s"])


def best_ibsim_window(context: Context) -> int:
    rates = {}
    for window in IBSIM_WINDOWS:
        try:
            rates[window] = max(ibsim_rate(context, window) for _ in range(2))
        except Stalled:
            # Client and server both block in a send once the sockets are full.
            if not rates:
                raise
            progress(f"ibsim, window {window}: hangs")
            break
        progress(f"ibsim, window {window}: {rates[window]:,.0f} per second")
    return max(rates, key=rates.__getitem__)


def rows(context: Context) -> list[Row]:
    window = best_ibsim_window(context)
    settings = {pkeys: best_setting(context, pkeys) for pkeys in (1, 128)}
    peaks = []

    def our_rate(pkeys: int) -> float:
        outcome = testpmd(context, pkeys, settings[pkeys])
        if pkeys == 128:
            peaks.append(outcome.peak_mib)
        return float(outcome.report["rate_per_s"])

    progress(f"{context.rounds} rounds of ibdk-testpmd and ibsim")
    one, many, peer = interleave(context.rounds, lambda: our_rate(1), lambda: our_rate(128),
                                 lambda: ibsim_rate(context, window))
    against = f"ibsim, window {window}"
    return [
        Row("GSI transactions", "per second", one, against, peer, 10, settings[1]),
        Row("GSI transactions on 128 P_Keys", "per second", many, against, peer, 10,
            settings[128]),
        Row("Peak memory on 128 P_Keys", "MiB", Figure(peaks), "the limit",
            Figure([MEMORY_LIMIT_MIB]), 1, settings[128], at_most=True),
    ]
