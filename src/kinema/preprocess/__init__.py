"""From a video to batches of uint8 clips: which frames, which crop."""
