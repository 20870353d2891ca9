"""That the count of instructions on hfi1 runs, and that Linux's is steady."""
import json

import pytest


def test_linux_is_counted_without_its_waits(run, build_dir):
    [row] = json.loads(run(build_dir / "apps/bench/ibdk-bench", "--only", "hfi1", "--rounds", 2,
                           "--json", timeout=900).stdout)
    assert 0 < row["ours"] < row["peer"]
    least, most = row["peer_spread"]
    assert least == pytest.approx(most, rel=0.2)
