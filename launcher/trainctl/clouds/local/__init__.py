"""The caller's own machine as a cloud: nodes are processes, and the bucket is a folder."""
