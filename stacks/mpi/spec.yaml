# trainctl up stacks/mpi    (here it needs Open MPI or MPICH, mpi4py and sshd)
name: mpi
resources: {nodes: 2, processes: 2, spot: true}
boot_image: {pip: [mpi4py]}    # Open MPI comes with the launcher
launcher: mpi
run: python train.py --steps 300
limits: {time: 1h}
