"""What `unflap train` and `unflap tune` read and show. The methods are in `unflap`."""
