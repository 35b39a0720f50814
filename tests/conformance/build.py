"""build.py SOURCE LAYER: builds CRIU's test programs into an image layer, with a list of them and their options.

Left out are those that CRIU marks as privileged, manual or meant to fail, and those that do not build here.
"""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

OPTIONS = {"NOFILE": [], "FILE": ["--filename={}.test"], "DIR": ["--dirname={}.test"]}
UNFIT = {"suid", "noauto", "crfail", "excl", "reqrst", "samens"}


def _flags(description):
    text = description.read_text() if description.exists() else ""
    return set(" ".join(re.findall(r"'flags': *'([^']*)'", text)).split())


def build(source, layer):
    makefile = (source / "Makefile").read_text()
    programs = {
        name: [option.format(name) for option in options]
        for group, options in OPTIONS.items()
        for name in re.search(rf"^TST_{group}\s*:?=(.*?)\n[#\n]", makefile, re.S | re.M)[1].split()
        if name != "\\" and not _flags(source / f"{name}.desc") & UNFIT
    }
    subprocess.run(["make", "-k", f"-j{os.cpu_count()}", "-C", source, *programs], capture_output=True)
    built = {name: options for name, options in programs.items() if (source / name).exists()}
    print(f"Built {len(built)} programs. Not built: {' '.join(programs.keys() - built.keys()) or 'none'}")
    assert len(built) > len(programs) * 0.9
    (layer / "zdtm").mkdir(parents=True)
    for name in built:
        subprocess.run(["strip", "-o", layer / "zdtm" / name, source / name], check=True)
    shutil.copy(subprocess.getoutput("gcc -print-file-name=libaio.so.1"), layer / "zdtm")
    (layer / "zdtm/programs.json").write_text(json.dumps(built))


if __name__ == "__main__":
    build(*map(Path, sys.argv[1:]))
