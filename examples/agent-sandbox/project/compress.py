"""Compresses some source code at the given level into result.zst, and prints its size."""

import argparse
import sys
from pathlib import Path

import zstandard

source = Path(argparse.__file__).read_bytes()
print(Path("result.zst").write_bytes(zstandard.compress(source, int(sys.argv[1]))))
