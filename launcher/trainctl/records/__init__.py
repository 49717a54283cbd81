"""What the bucket holds, and what follows from it. No I/O."""
