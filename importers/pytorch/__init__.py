"""What FlexFlow's text and TorchScript both inherit from PyTorch."""
