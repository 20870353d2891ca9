"""That the benchmark runs and reports consistently. How fast anything is does not matter here."""
import json
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

SOURCE = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def rows(run, build_dir):
    return json.loads(run(build_dir / "apps/bench/ibdk-bench", "--only", "gsi", "--rounds", 1,
                          "--seconds", 0.02, "--json").stdout)


def test_the_rows_have_their_fields(rows):
    assert any(row["against"].startswith("ibsim") for row in rows)
    for row in rows:
        assert row["name"] and row["ours"] > 0 and row["peer"] > 0
        assert row["ratio"] == pytest.approx(row["ours"] / row["peer"])
        if row["target"] is None:
            assert row["met"] is None
        else:
            assert row["met"] == ((row["ratio"] <= row["target"]) == row["at_most"])


def test_the_rows_go_into_the_manual_as_tables_and_a_chart(rows, run, tmp_path):
    (tmp_path / "benchmarks").mkdir()
    page = tmp_path / "benchmarks.md"
    page.write_text((SOURCE / "doc/benchmarks.md").read_text())
    (tmp_path / "rows.json").write_text(json.dumps(rows))
    run(sys.executable, "-B", SOURCE / "apps/bench/publish.py", tmp_path / "rows.json", tmp_path)

    tabled = [line for line in page.read_text().splitlines() if line.count(" | ") == 6]
    assert len(tabled) == len(rows) + 4
    assert all(any(row["name"] in line for line in tabled) for row in rows)
    chart = ElementTree.parse(tmp_path / "benchmarks/chart.svg")
    bars = [bar for bar in chart.iter("{http://www.w3.org/2000/svg}rect") if "x" in bar.attrib]
    assert len(bars) == sum(row["headline"] for row in rows) > 0
