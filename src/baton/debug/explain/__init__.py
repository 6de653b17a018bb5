"""One page that shows what a compilation did, and where the compiled model's time goes."""
