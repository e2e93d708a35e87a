"""Layers, which keep their weights in a Model. docs/layers.md is the guide."""

from doppio._core.layers import *  # noqa: F403
