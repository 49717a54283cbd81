# Here:        trainctl up stacks/digits/spec.yaml
# In a cloud:  trainctl up stacks/digits/spec.yaml --cloud gcp    (or azure)
name: digits
resources:
  nodes: 2
  # gpus: t4:1
  # spot: true
boot_image:
  pip: requirements.txt    # a local run uses your own environment as it is
run: torchrun train.py --epochs 30
limits:
  time: 1h
