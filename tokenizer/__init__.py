"""From an extract to event tokens and back."""
