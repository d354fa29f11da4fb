"""From synthetic events to FHIR R4 resources and the files that hold them."""
