"""Changes an environment as a plan says, and proves the result. It decides nothing."""
