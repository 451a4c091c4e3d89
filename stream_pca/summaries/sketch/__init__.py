"""The wide methods, and what they share."""
