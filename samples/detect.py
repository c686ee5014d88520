"""Find objects through a server: python samples/detect.py 127.0.0.1:50051 samples/photos/cat.jpg cat"""

import os
import sys

from vision_decode import Client

address, image, *phrases = sys.argv[1:]

with Client(address, api_key=os.environ.get("VISION_DECODE_API_KEY")) as vlm:
    for box in vlm.detect(image, phrases, timeout=120).objects:
        print(f"{box.label} {box.score:.2f}", *(f"{value:.3f}" for value in box.corners))
