"""A node of a sweep. It takes part in one trial after another, each through an `Agent` of its own."""
