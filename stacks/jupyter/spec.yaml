# JupyterLab on a GPU node, until its time limit.
#
#   export JUPYTER_TOKEN=$(openssl rand -hex 16)
#   trainctl up stacks/jupyter --cloud gcp --detach
#   trainctl ssh jupyter -L 8888      # then open http://localhost:8888 and give the token
#   trainctl download jupyter -o notebooks
name: jupyter
resources: {gpus: t4}
boot_image: {pip: [jupyterlab]}
secrets: [JUPYTER_TOKEN]
# Notebooks lie in the output folder, so they are in the bucket when the node goes.
run: jupyter lab --no-browser --allow-root --ip 127.0.0.1 --port 8888 --ServerApp.root_dir="$TRAINCTL_OUTPUT_DIR"
limits: {time: 4h, idle_gpu: 2h}
