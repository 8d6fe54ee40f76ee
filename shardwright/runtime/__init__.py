"""How work runs on one machine: threads and processes, memory, limits and progress."""
