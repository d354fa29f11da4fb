"""Readers: each turns one format into the event table."""
