"""Compiles a pretrained ResNet-18 without PyTorch, and prints an image's top five classes."""

import argparse
import json
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from PIL import Image, ImageOps

import netkiln

SIDE, CROP_SHARE = 224, 0.95
MEAN, DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def preprocessed(path: Path) -> NDArray[np.float32]:
    image = ImageOps.exif_transpose(Image.open(path)).convert("RGB")
    half = min(image.size) * CROP_SHARE / 2
    x, y = image.width / 2, image.height / 2
    center = image.resize((SIDE, SIDE), box=(x - half, y - half, x + half, y + half))
    pixels = (np.asarray(center) / 255 - MEAN) / DEVIATION
    return np.asarray(pixels.transpose(2, 0, 1)[None], np.float32)


def logits(image: NDArray[np.float32]) -> NDArray[np.float32]:
    weights = hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")
    model = netkiln.load(Path(__file__).with_name("resnet18.ff"), weights, inputs={"x": image})
    return netkiln.Session(model.compile()).run({"x": image})["fc"].ravel()


def class_names() -> dict[str, str]:
    """timm's repository has no names, and this one has the same ImageNet classes."""
    config = Path(hf_hub_download("microsoft/resnet-50", "config.json"))
    return dict(json.loads(config.read_bytes())["id2label"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("image", type=Path)
    try:
        image = preprocessed(parser.parse_args().image)
    except OSError as error:
        parser.error(str(error))
    scores, names = logits(image), class_names()
    odds = np.exp(scores - scores.max())
    for best in np.argsort(-scores)[:5]:
        print(f"{odds[best] / odds.sum():6.1%}  {names[str(best)]}")


if __name__ == "__main__":
    main()
