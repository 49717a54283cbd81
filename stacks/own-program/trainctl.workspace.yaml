gcp:
  project: acme-ml
  region: us-central1
  external: true    # our own program has made the workspace, so trainctl never changes it
