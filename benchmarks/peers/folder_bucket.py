"""Serves a folder as a read-only bucket that waits before each answer. Prints its address.

It answers Cloud Storage's JSON API and plain GETs. Unlike the emulator, it takes little of the
processor from the readers that are being timed.
"""

import base64
import re
import signal
import sys
import time
from pathlib import Path
from urllib.parse import parse_qs, unquote, urlsplit

import google_crc32c

sys.path.insert(0, str(Path(__file__).parents[2] / "tests"))

from servers import Mock, as_json

ROOT, DELAY = Path(sys.argv[1]), float(sys.argv[2])
FILES = {p.relative_to(ROOT).as_posix(): p.read_bytes() for p in ROOT.rglob("*") if p.is_file()}
CRCS = {
    name: base64.b64encode(google_crc32c.value(data).to_bytes(4, "big")).decode()
    for name, data in FILES.items()
}


class Bucket(Mock):
    requests = 0

    def answer(self, request):
        address = urlsplit(request.path)
        if address.path == "/requests":
            return as_json(self.requests)
        self.requests += 1
        time.sleep(DELAY)
        if re.fullmatch(r"/storage/v1/b/\w+", address.path):  # The client asks until it is told.
            return as_json({"name": "bench", "projectNumber": "1", "location": "EU"})
        if address.path.endswith("/o"):
            prefix = parse_qs(address.query).get("prefix", [""])[0]
            return as_json({"items": [{"name": name} for name in FILES if name.startswith(prefix)]})
        name = unquote(address.path.partition("/o/")[2] or address.path[1:])
        if name not in FILES:
            return as_json({"error": {"code": 404, "message": "Not found"}}, 404)
        data = FILES[name]
        if "/o/" in address.path and "alt=media" not in address.query:
            return as_json({"name": name, "size": len(data), "crc32c": CRCS[name], "generation": 1})
        if span := re.fullmatch(r"bytes=(\d+)-(\d*)", request.headers.get("Range", "")):
            start, end = int(span[1]), min(int(span[2] or len(data)) + 1, len(data))
            return (
                206,
                {"Content-Range": f"bytes {start}-{end - 1}/{len(data)}"},
                data[start:end],
            )
        return 200, {"x-goog-hash": f"crc32c={CRCS[name]}"}, FILES[name]


print(Bucket().url, flush=True)
signal.pause()
