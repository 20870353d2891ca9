"""That the benchmark of RC traffic runs. How fast anything is does not matter here."""
import json


def test_every_row_is_measured_or_said_to_be_missing(run, build_dir):
    process = run(build_dir / "apps/bench/ibdk-bench", "--only", "perf", "--rounds", 1,
                  "--seconds", 0.01, "--json")
    rows = json.loads(process.stdout)
    assert all(row["ours"] > 0 and row["peer"] > 0 for row in rows)
    against = [row["against"] for row in rows]
    assert against.count("memcpy plus CRC-32") == 1
    assert against.count("UDP over loopback") == 3
    assert against.count("ours on 100") == 4
    assert ("ours on 4 KiB pages" in against) != ("no row for hugepages" in process.stderr)
