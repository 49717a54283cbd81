# The script knows nothing of trainctl. It is told to keep its checkpoints in the checkpoint folder.
name: lightning
resources: {nodes: 2, spot: true}
boot_image:
  pip: [lightning, scikit-learn]
run: torchrun train_lightning.py --checkpoints "$TRAINCTL_CHECKPOINT_DIR" --nodes $NUM_NODES --epochs ${EPOCHS:-100}
limits: {time: 1h}
