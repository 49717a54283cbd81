# trainctl up stacks/mxnet
name: mxnet
resources: {nodes: 2}
# These packages need Python 3.11 or older, as Ubuntu 22.04 has. On Azure: Canonical:0001-com-ubuntu-server-jammy:22_04-lts-gen2:latest
boot_image: {base: ubuntu-2204-lts, pip: requirements.txt, apt: [libgomp1, libquadmath0]}
launcher: mxnet
run: python train.py
limits: {time: 1h}
