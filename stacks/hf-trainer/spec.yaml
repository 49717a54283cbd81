# The script knows nothing of trainctl. It is told to keep its checkpoints in the checkpoint folder.
name: hf-trainer
resources: {nodes: 2, spot: true}
boot_image:
  pip: [accelerate, transformers]
run: torchrun train_hf.py --output-dir "$TRAINCTL_CHECKPOINT_DIR" --steps ${STEPS:-2000}
limits: {time: 1h}
