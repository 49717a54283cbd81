"""`trainctl ui`: the queries of `reports` as JSON, and the static page that draws them."""
