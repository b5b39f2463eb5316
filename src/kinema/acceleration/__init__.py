"""Running models fast: CPU kernels, recomputation, the torch engine and export."""
