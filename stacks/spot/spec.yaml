# Try it:  trainctl up stacks/spot --detach;  trainctl preempt --node 1;  trainctl wait
name: spot
resources: {nodes: 2, spot: true}
boot_image:
  pip: [scikit-learn, torchdata]
run: torchrun train.py --steps 3000
limits: {time: 1h}
