"""Fits a linear model on every GPU of one node, or of several. Keras 3's `fit` cannot span nodes, hence the loop."""

import os
from pathlib import Path

import numpy as np
import tensorflow as tf

import trainctl

rank, several = int(os.environ["NODE_RANK"]), os.environ["NUM_NODES"] != "1"
strategy = tf.distribute.MultiWorkerMirroredStrategy() if several else tf.distribute.MirroredStrategy()

features = np.random.default_rng(rank).normal(size=(256, 8)).astype("float32")
targets = features @ np.arange(8, dtype="float32")
with strategy.scope():
    weights = tf.Variable(tf.random.normal([8]), aggregation=tf.VariableAggregation.MEAN)


def on_replica() -> tf.Tensor:
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean((tf.linalg.matvec(features, weights) - targets) ** 2)
    weights.assign_sub(0.05 * tape.gradient(loss, weights))
    return loss


train_step = tf.function(lambda: strategy.reduce("MEAN", strategy.run(on_replica), axis=None))
for step in range(200):
    trainctl.log({"loss": train_step()}, step=step)

np.savetxt(Path(os.environ["TRAINCTL_OUTPUT_DIR"], f"weights-{rank}.txt"), weights.numpy())
