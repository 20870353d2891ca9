"""Links every program that would be installed into BUILD/bin, to put one directory on PATH.

Meson runs this after each configuration. A link dangles until its program is built.
"""
import json
import os
from pathlib import Path


def main() -> None:
    build = Path(os.environ["MESON_BUILD_ROOT"])
    plan = json.loads((build / "meson-info" / "intro-install_plan.json").read_text())
    links = build / "bin"
    links.mkdir(exist_ok=True)
    for link in links.iterdir():
        if link.is_symlink():
            link.unlink()
    for files in plan.values():
        for source, entry in files.items():
            destination = Path(entry["destination"])
            if str(destination.parent) in ("{bindir}", "bin"):
                (links / destination.name).symlink_to(os.path.relpath(source, links))


if __name__ == "__main__":
    main()
