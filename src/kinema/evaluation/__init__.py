"""From a predictor and labelled samples to metrics."""
