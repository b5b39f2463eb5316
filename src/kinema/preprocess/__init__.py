"""From a video to uint8 clips, in NumPy: which frames, and which crop."""
