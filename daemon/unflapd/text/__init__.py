"""Text for people: phrases that several outputs share, and writing to a terminal."""
