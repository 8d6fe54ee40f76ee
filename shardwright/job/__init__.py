"""A job: the values that decide its result, and the resources that it runs with."""
