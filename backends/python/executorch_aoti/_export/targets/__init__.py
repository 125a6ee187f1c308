"""What an export is for: its device, its GPUs and its operating system."""
