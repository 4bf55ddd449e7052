"""Fast forms of plain operations, and every use of PyTorch's private operators."""
