"""The gate: what must hold before a model or a cohort is let out."""
