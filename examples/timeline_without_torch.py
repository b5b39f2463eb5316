"""A timeline from an exported model. It needs only kinema-runtime, and never imports PyTorch.

python examples/timeline_without_torch.py model.onnx recording.mp4
"""

import sys

import kinema

model, recording = sys.argv[1:]
for start, end, label, probability in kinema.load(model).timeline(recording):
    print(f"{start:7.1f} to {end:7.1f} s  {label} ({probability:.0%})")
