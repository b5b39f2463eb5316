"""Running models fast: CPU kernels, recomputation, the torch engine and export."""

from kinema.acceleration.optimizing import optimize

__all__ = ["optimize"]
