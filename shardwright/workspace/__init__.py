"""An output's working folder: its state, receipts and ledgers, and the swap that ends a run."""
