"""Draws a few steps from the middle of a trace, for the docs.

python benchmarks/draw_trace.py TRACE.json OUT.svg
"""

import json
import sys
from pathlib import Path

COLOURS = {"forward": "#56b4e9", "sample": "#e69f00", "commit": "#009e73", "schedule": "#999999"}
STEPS, LEFT, WIDTH = 5, 130, 720


def main(trace, out):
    events = json.loads(Path(trace).read_text())["traceEvents"]
    modes = {event["pid"]: event["args"]["name"] for event in events if event["name"] == "process_name"}
    shapes, window = [], None
    for block, (pid, mode) in enumerate(modes.items()):
        spans = [event for event in events if event["ph"] == "X" and event["pid"] == pid and event["name"] in COLOURS]
        starts = sorted(span["ts"] for span in spans if (span["cat"], span["name"]) == ("device", "forward"))
        origin = starts[len(starts) // 2]
        window = window or starts[len(starts) // 2 + STEPS] - origin
        for line, track in enumerate(("device", "host")):
            y = 12 + 64 * block + 24 * line
            shapes.append(f'<text x="8" y="{y + 14}">{mode} {track}</text>')
            for span in spans:
                start, end = (min(max((at - origin) / window, 0), 1) for at in (span["ts"], span["ts"] + span["dur"]))
                if span["cat"] == track and end > start:
                    box = f'x="{LEFT + start * WIDTH:.1f}" y="{y}" width="{max((end - start) * WIDTH - 0.6, 0.6):.1f}"'
                    shapes.append(f'<rect {box} height="20" fill="{COLOURS[span["name"]]}"/>')
    for index, (name, colour) in enumerate(COLOURS.items()):
        x = LEFT + 100 * index
        shapes.append(
            f'<rect x="{x}" y="138" width="12" height="12" fill="{colour}"/><text x="{x + 17}" y="149">{name}</text>'
        )
    shapes.append(f'<text x="{LEFT + WIDTH}" y="149" text-anchor="end">{window / 1000:.1f} ms across</text>')
    opening = (
        '<svg xmlns="http://www.w3.org/2000/svg" width="860" height="160" font-family="sans-serif" font-size="13">'
    )
    Path(out).write_text("\n".join([opening, '<rect width="860" height="160" fill="white"/>', *shapes, "</svg>\n"]))


if __name__ == "__main__":
    main(*sys.argv[1:])
