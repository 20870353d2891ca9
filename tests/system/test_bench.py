"""That the benchmark runs and reports consistently. How fast anything is does not matter here."""
import json

import pytest


def test_the_rows_have_their_fields(run, build_dir):
    rows = json.loads(run(build_dir / "apps/bench/ibdk-bench", "--only", "gsi", "--rounds", 1,
                          "--seconds", 0.02, "--json").stdout)
    assert any(row["against"].startswith("ibsim") for row in rows)
    for row in rows:
        assert row["name"] and row["ours"] > 0 and row["peer"] > 0
        assert row["ratio"] == pytest.approx(row["ours"] / row["peer"])
        assert row["met"] == ((row["ratio"] <= row["target"]) == row["at_most"])
