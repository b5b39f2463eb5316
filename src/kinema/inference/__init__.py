"""Using a trained model: scores, predictions, timelines and export."""
