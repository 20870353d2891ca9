"""Lists the translation units of a build that compile sources in the folders of some files.

Usage: translation_units.py BUILD FILE...    The largest come first, which suits parallel work.
"""
import json
import re
import sys
from pathlib import Path


def sources_of(unit: Path) -> list[Path]:
    if not re.search(r"-unity\d+\.cpp$", unit.name):
        return [unit]
    return [Path(name).resolve() for name in re.findall(r"#include<(.*)>", unit.read_text())]


def main(build: Path, files: list[str]) -> None:
    folders = {Path(file).resolve().parent for file in files}
    sizes: dict[Path, int] = {}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        unit = (Path(entry["directory"]) / entry["file"]).resolve()
        sources = sources_of(unit)
        if any(source.parent in folders for source in sources):
            sizes[unit] = sum(source.stat().st_size for source in sources)
    for unit in sorted(sizes, key=sizes.__getitem__, reverse=True):
        print(unit)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
