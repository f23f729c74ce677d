"""torchvision's boxes and regions of interest."""
