"""The program on each node. `decide` makes its decisions, and `loop` carries them out."""
