# Here:    trainctl up stacks/digits/spec.yaml
# On GCP:  trainctl up stacks/digits/spec.yaml --cloud gcp
name: digits
resources:
  nodes: 2
  # gpus: t4:1
  # spot: true
setup: |
  # A local run uses your own environment as it is.
  if [ "$TRAINCTL_CLOUD" != local ]; then pip install --quiet -r requirements.txt; fi
run: torchrun train.py --epochs 30
limits:
  time: 1h
