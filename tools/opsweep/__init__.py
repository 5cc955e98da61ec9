"""Runs torch's own operator samples on DTensors over two gloo ranks, and compares them with one device."""

MODES = ("even", "uneven", "partial", "backward", "inplace")
