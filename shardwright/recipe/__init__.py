"""Recipes, and the options that are shorthand for their keys."""
