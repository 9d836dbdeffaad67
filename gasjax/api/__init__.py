"""The DataFrame interface: `calibrate`, `compare`, `Model` and `Summary`."""
