"""What a training script imports. The standard library only, until a Checkpointer is made and needs torch."""
