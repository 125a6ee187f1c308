"""From a sound file to its transcript."""
