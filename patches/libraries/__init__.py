"""Patches to other libraries, a module or folder for each, under the name that the library is imported by."""
