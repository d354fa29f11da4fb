"""The one reader of tables. OMOP, Synthea, MIMIC and a plain table of events are mappings for it."""
