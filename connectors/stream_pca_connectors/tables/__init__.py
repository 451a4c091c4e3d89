"""Tables as batches, by one rule whether they come from files, frames or messages."""
