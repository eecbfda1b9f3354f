"""A block of rows against a block of packed points: dot products and distances."""
