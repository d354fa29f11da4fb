"""How long reading NDJSON takes, beside `orjson.loads` alone on the same lines.

python benchmarks/reading.py FOLDER
"""

import gzip
import resource
import sys
import tempfile
import time
from pathlib import Path

import orjson

from tokenizer.readers.detect import read_extract


def main(folder: Path) -> None:
    with tempfile.TemporaryDirectory() as work:
        for path in folder.rglob("*.ndjson*"):
            content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
            Path(work, path.name.removesuffix(".gz")).write_bytes(content)
        began, size = time.perf_counter(), 0
        for path in Path(work).iterdir():
            size += path.stat().st_size
            with path.open("rb") as lines:
                for line in lines:
                    orjson.loads(line)
        parsed = time.perf_counter()
        events = read_extract(Path(work)).events.height
        ratio = (time.perf_counter() - parsed) / (parsed - began)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
    print(
        f"{size >> 20} MB, {events:,} events: {ratio:.1f} times orjson.loads ({parsed - began:.2f} s); peak {peak} MB"
    )


if __name__ == "__main__":
    main(Path(sys.argv[1])) if len(sys.argv) == 2 else sys.exit(__doc__)
