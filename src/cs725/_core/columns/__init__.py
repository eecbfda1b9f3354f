"""Plain passes over a table: changing its layout or type, and standardising its columns."""
