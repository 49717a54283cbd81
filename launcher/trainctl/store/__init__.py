"""Reading and writing the bucket, which is the only state that launchers and nodes share."""
