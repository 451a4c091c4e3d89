"""Filling gaps, and keeping spikes out of the model that fills them."""
