"""Serves photos on loopback as the web does. Arguments: the folder, a number of hosts."""

import asyncio
import contextlib
import sys
from pathlib import Path

DELAY, DEAD_ONE_IN, DRIPS_ONE_IN, DRIP_SECONDS = 0.1, 20, 2000, 20
PHOTOS = [path.read_bytes() for path in sorted(Path(sys.argv[1]).glob("*.jpg"))]


async def serve(reader, writer):
    with contextlib.suppress(OSError, EOFError), contextlib.closing(writer):
        while request := await reader.readuntil(b"\r\n\r\n"):
            number = int(request.split()[1][1:-4])
            await asyncio.sleep(DELAY)
            dead = number % DEAD_ONE_IN == 7
            body = b"gone" if dead else PHOTOS[number % len(PHOTOS)]
            writer.write(
                b"HTTP/1.1 %d -\r\nContent-Length: %d\r\n\r\n" % (404 if dead else 200, len(body))
            )
            drops = DRIP_SECONDS if number % DRIPS_ONE_IN == 999 else 0
            for at in range(drops):
                writer.write(body[at : at + 1])
                await asyncio.sleep(1)
            writer.write(body[drops:])
            await writer.drain()


async def main():
    for host in range(1, int(sys.argv[2]) + 1):
        server = await asyncio.start_server(serve, f"127.0.0.{host}", 0, backlog=1024)
        print("http://{}:{}".format(*server.sockets[0].getsockname()), flush=True)
    await asyncio.Event().wait()


asyncio.run(main())
