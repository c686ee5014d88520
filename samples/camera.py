"""Play photos as a camera would: python samples/camera.py 127.0.0.1:50051 cup samples/photos/*.jpg"""

import os
import sys
import threading
import time

from vision_decode import Client

address, phrase, *images = sys.argv[1:]

with Client(address, api_key=os.environ.get("VISION_DECODE_API_KEY")) as vlm, vlm.stream_frames(phrase) as stream:

    def play() -> None:
        try:
            for image in images:
                for _ in range(30):
                    stream.send(image)
                    time.sleep(1 / 30)
        finally:
            stream.finish()

    threading.Thread(target=play, daemon=True).start()
    for reply in stream:
        age = (time.time_ns() - reply.timestamp_ns) / 1e6
        found = f"{len(reply.result.objects)} found" if reply.result else reply.error
        print(f"frame {reply.frame_id}: {found}, {age:.0f} ms old, {reply.dropped} dropped")
