"""`trainctl ui`: the queries of `views` as JSON, and the static page that draws them."""
