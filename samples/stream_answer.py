"""Print an answer as it is written: python samples/stream_answer.py 127.0.0.1:50051 photo.jpg "What is it?" """

import os
import sys

from vision_decode import Client

address, image, question = sys.argv[1:]

with Client(address, api_key=os.environ.get("VISION_DECODE_API_KEY")) as vlm:
    for chunk in vlm.stream_query(image, question, timeout=120):
        print(chunk, end="", flush=True)
print()
