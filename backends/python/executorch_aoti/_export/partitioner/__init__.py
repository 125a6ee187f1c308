"""The way in from ExecuTorch's own lowering."""
