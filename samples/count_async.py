"""Count objects in photos, in one batch: python samples/count_async.py 127.0.0.1:50051 cup samples/photos/*.jpg"""

import asyncio
import os
import sys

from vision_decode import AsyncClient


async def main(address: str, phrase: str, *images: str) -> None:
    at_once = asyncio.Semaphore(16)  # a server refuses what its queue cannot hold
    async with AsyncClient(address, api_key=os.environ.get("VISION_DECODE_API_KEY")) as vlm:

        async def count(image: str) -> None:
            async with at_once:
                print(image, len((await vlm.detect(image, phrase)).objects))

        await asyncio.gather(*map(count, images))


asyncio.run(main(*sys.argv[1:]))
