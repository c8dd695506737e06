"""Using a trained model: loading, evaluation and prediction. Nothing here imports `training`."""
