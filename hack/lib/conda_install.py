"""Install conda-forge packages into a directory. Runs on the machine's own Python, 3.9 or later."""

import argparse
import asyncio
import os
from pathlib import Path

from rattler import Gateway, VirtualPackage, install, solve


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cache", type=Path, required=True)
    parser.add_argument("--runs-from", help="where the directory will be when its programs run")
    parser.add_argument("prefix")
    parser.add_argument("specs", nargs="+")
    args = parser.parse_args()
    records = await solve(
        ["conda-forge"],
        args.specs,
        gateway=Gateway(cache_dir=args.cache / "index"),
        virtual_packages=VirtualPackage.detect(),
    )
    relocation = {"alternative_target_prefix": args.runs_from} if args.runs_from else {}
    await install(records, args.prefix, cache_dir=args.cache / "packages", show_progress=False, **relocation)


asyncio.run(main())
os._exit(0)  # on a busy machine, rattler's threads crash an interpreter that is shutting down
