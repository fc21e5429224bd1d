"""The running daemon: the loop that joins the broker, the engine and the store."""
