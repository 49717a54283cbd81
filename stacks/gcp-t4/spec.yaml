# Two spot nodes with four T4s each. preview.txt is what `trainctl preview` says of it.
name: digits on T4s
cloud: gcp
resources: {nodes: 2, gpus: t4:4, spot: true}
boot_image:
  pip: [scikit-learn]
workdir: ../digits
run: torchrun train.py
limits: {time: 2h, cost: 10}
labels: {team: vision}
