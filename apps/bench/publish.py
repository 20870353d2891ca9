"""Puts the output of `ibdk-bench --json` into the manual, as a table and a chart.

Usage: publish.py RESULTS.json [DOC-FOLDER]
"""
import json
import re
import sys
from pathlib import Path

from chart import chart
from figures import Row, table


def with_table(page: str, name: str, rows: list[Row]) -> str:
    """Replaces what stands between `<!-- NAME -->` and `<!-- end -->`."""
    start, end = f"<!-- {name} -->\n", "<!-- end -->"
    text, count = re.subn(f"{start}.*?{end}", lambda _: f"{start}\n{table(rows, False)}\n\n{end}",
                          page, flags=re.DOTALL)
    if count != 1:
        sys.exit(f"publish.py: the page has no place marked {start.strip()}")
    return text


def main(results: Path, doc: Path) -> None:
    rows = [Row.from_json(row) for row in json.loads(results.read_text())]
    headline = [row for row in rows if row.headline]
    page = doc / "benchmarks.md"
    text = with_table(page.read_text(), "headline", headline)
    page.write_text(with_table(text, "further", [row for row in rows if not row.headline]))
    (doc / "benchmarks/chart.svg").write_text(chart(headline))


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3) or sys.argv[1].startswith("-"):
        sys.exit(__doc__)
    main(Path(sys.argv[1]),
         Path(sys.argv[2]) if len(sys.argv) == 3 else Path(__file__).parents[2] / "doc")
