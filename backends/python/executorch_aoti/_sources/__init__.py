"""From a model's name or file to a folder that runs and can be verified."""
