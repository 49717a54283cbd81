# Two nodes with eight A100s each, joined by InfiniBand. preview.txt is what `trainctl preview` says of it.
name: digits on A100s
cloud: azure
resources: {nodes: 2, gpus: a100:8}
boot_image:
  pip: [scikit-learn]
workdir: ../digits
run: torchrun train.py
limits: {time: 1h}
labels: {team: vision}
