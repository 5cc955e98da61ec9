"""Holds the `sitecustomize` of `compatpatch run`, and nothing else that could shadow a module."""
