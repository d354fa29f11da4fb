"""Builds the vocabulary from the training patients, through the mechanisms of `tokenizer.privacy` alone."""
