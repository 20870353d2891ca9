"""Instructions for a GSI transaction, in a guest: ours against libibumad on the kernel's stack."""
import json
import shlex

from figures import Figure, Row
from programs import Context, progress, run_text

WINDOW = 32
# The kernel is spared the IOMMU's tables and the defences against speculation.
QUICKEST_KERNEL = "--kernel-arg", "iommu=pt", "--kernel-arg", "mitigations=off"
# At real-time priority the program sends a whole window before the kernel's workers run.
SCHEDULERS = {"the usual scheduler": "", "real-time priority": "chrt --fifo 1"}


def count(context: Context, options: list[str], script: str) -> list[Figure]:
    """One figure for each line that the script prints."""
    output, _ = run_text([context.program("ibdk-guest"), "--sim", "mlx5,mlx5", "--icount",
                          *options, "--", "sh", "-ec", script], 600)
    return [Figure(json.loads(line)["ns_per_transaction"]) for line in output.splitlines()]


def rows(context: Context) -> list[Row]:
    def command(program: str, windows: int) -> str:
        return (f"{shlex.quote(context.program(program))} --window {WINDOW} "
                f"--rounds {max(1, round(windows * context.seconds))} --samples {context.rounds}")

    progress("counting the instructions of GSI transactions, in two guests")
    ours, = count(context, ["--driver", "vfio"],
                  command("ibdk-gsi-count", 64) + " --configure-subnet")
    peers = count(context, [*QUICKEST_KERNEL], "opensm --once >/dev/null; " + "; ".join(
        f"{prefix} {command('ibdk-gsi-count-umad', 16)}" for prefix in SCHEDULERS.values()))
    scheduler, peer = min(zip(SCHEDULERS, peers), key=lambda pair: pair[1].median)
    return [Row("Instructions per GSI transaction", "user and kernel", ours, "libibumad on Linux",
                peer, 1 / 30, f"{WINDOW} outstanding; the peer with {scheduler}", at_most=True,
                headline=True)]
