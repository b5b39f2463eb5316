"""Changes to clips as tensors: normalising, Ghost Motion, mixing and photometric changes."""
