"""What a step that changes something works with: commands, a log, progress, locks and the cache."""
