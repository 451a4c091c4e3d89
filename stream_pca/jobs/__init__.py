"""What a run does with each batch. One loop, `service.run`, runs any of them."""
