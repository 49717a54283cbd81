# Goes on from a registered model, on new data.
#
#   trainctl up stacks/digits
#   trainctl model register digits model.pt --name digits --alias production
#   python stacks/incremental/make_data.py stacks/incremental/new.csv
#   trainctl up stacks/incremental
#   trainctl model register incremental model.pt --name digits
name: incremental
inputs:
  model: model:digits@production
  data: new.csv    # or gs://, az://, s3://, https://
run: python update.py
limits: {time: 1h}
