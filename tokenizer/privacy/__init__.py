"""Every mechanism that reads across patients outside training, and the ledger that they share."""
