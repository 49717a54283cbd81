# trainctl up stacks/horovod --cloud gcp
name: horovod
resources: {nodes: 2}    # add 'gpus: t4:4', and there is one rank for each GPU
container: horovod/horovod:0.28.1    # to use your own environment instead: --set container=
launcher: mpi
run: python train.py
limits: {time: 1h}
