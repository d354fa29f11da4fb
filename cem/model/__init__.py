"""The network, what it is told, and how patients are sampled from it. Nothing here reads an extract."""
