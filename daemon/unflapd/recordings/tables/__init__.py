"""CSV and its kin: find the table in a file, choose its columns, and read them as frames."""
