"""MEDS: `reader` reads its Parquet files, and `meanings` makes events of the rows."""
