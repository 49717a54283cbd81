# trainctl up stacks/tensorflow
name: tensorflow
resources: {nodes: 2}
boot_image: {pip: ["tensorflow[and-cuda]==2.22.*"]}
launcher: tensorflow
run: python train.py
limits: {time: 1h}
