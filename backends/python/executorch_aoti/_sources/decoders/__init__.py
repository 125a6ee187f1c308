"""A language model of transformers' as one step over a cache: tokens in, and logits out."""
