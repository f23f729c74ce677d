"""Draws a box around each object in a photograph. One artifact does all but the drawing."""

import argparse
import json
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageOps

import netkiln

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("photograph", type=Path)
parser.add_argument("drawing", type=Path)
arguments = parser.parse_args()

image = ImageOps.exif_transpose(Image.open(arguments.photograph)).convert("RGB")
found = netkiln.Session("detr.vmfb").run({"pixels": np.asarray(image)})

names = json.loads(Path("labels.json").read_bytes())
draw, pen = ImageDraw.Draw(image), max(image.size) // 400 + 1
for box, label, score in zip(*(x.tolist() for x in found.values()), strict=True):
    caption, colour = f"{names[str(label)]} {score:.0%}", f"hsl({label * 67 % 360}, 100%, 70%)"
    draw.rectangle(box, outline=colour, width=pen)
    corner = box[0] + 2 * pen, box[1] + pen
    draw.text(corner, caption, colour, font_size=8 * pen, stroke_width=1, stroke_fill="black")
    print(caption, "at", [round(edge) for edge in box])
image.save(arguments.drawing)
