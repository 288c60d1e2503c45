"""Files and lists on disk: atomic writes, path templates, leases, and lists too long for memory."""
