"""Stage 5: the delegate's payload, and the .pte and .ptd that hold it."""
