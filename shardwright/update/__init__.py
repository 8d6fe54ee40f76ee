"""Uses what earlier runs and versions of a dataset know, so that work is not done twice."""
