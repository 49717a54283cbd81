# trainctl up stacks/digits/sweep.yaml
name: digits-sweep
boot_image:
  pip: requirements.txt
run: python tune.py --lr ${lr} --decay ${decay} --batch ${batch} --optimizer ${optimizer}
sweep:
  trials: 24
  parallel: 2
  metric: loss
  space:
    lr: {distribution: log_uniform, min: 1e-4, max: 0.3}
    decay: {distribution: log_uniform, min: 1e-6, max: 1e-1}
    batch: {distribution: log_int, min: 16, max: 256}
    optimizer: {distribution: categorical, values: [adam, sgd]}
limits:
  time: 1h
