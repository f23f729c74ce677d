"""Exports DETR to ONNX, with all that comes before and after the network."""

import json
from pathlib import Path
from typing import Any

import torch
from torchvision.ops import box_convert, nms
from transformers import DetrForObjectDetection

NAME = "facebook/detr-resnet-50"
SIZE, LEAST_SCORE, MOST_OVERLAP = (800, 800), 0.7, 0.5
MEAN, DEVIATION = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]


class Detector(torch.nn.Module):  # type: ignore[misc]
    """Takes RGB bytes. Gives boxes in pixels, with their labels and scores, best first."""

    def __init__(self) -> None:
        super().__init__()
        self.model = DetrForObjectDetection.from_pretrained(NAME)

    def forward(self, pixels: Any) -> tuple[Any, Any, Any]:
        height, width, _ = pixels.shape
        image = pixels.permute(2, 0, 1)[None] / 255
        image = torch.nn.functional.interpolate(image, SIZE, mode="bilinear")
        found = self.model((image - MEAN) / DEVIATION)

        scores, labels = found.logits[0].softmax(1)[:, :-1].max(1)  # the last class is "nothing"
        boxes = box_convert(found.pred_boxes[0], "cxcywh", "xyxy").clamp(0, 1)
        boxes, labels, scores = (x[scores > LEAST_SCORE] for x in (boxes, labels, scores))
        kept = nms(boxes + labels[:, None], scores, MOST_OVERLAP)  # each class lies apart
        return boxes[kept] * torch.tensor([width, height] * 2), labels[kept], scores[kept]


if __name__ == "__main__":
    detector = Detector().eval()
    torch.onnx.export(
        detector,
        (torch.zeros(480, 640, 3, dtype=torch.uint8),),
        "detr.onnx",
        output_names=["boxes", "labels", "scores"],
        dynamic_shapes=({0: "height", 1: "width"},),
    )
    Path("labels.json").write_text(json.dumps(detector.model.config.id2label))
