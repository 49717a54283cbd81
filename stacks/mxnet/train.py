"""Fits a linear model through MXNet's parameter servers."""

import os
from pathlib import Path

import mxnet as mx
import numpy as np

import trainctl

store = mx.kv.create("dist_sync")
features = mx.nd.array(np.random.default_rng(store.rank).normal(size=(256, 8)))
targets = mx.nd.dot(features, mx.nd.arange(8))

model = mx.gluon.nn.Dense(1, in_units=8, use_bias=False)
model.initialize()
trainer = mx.gluon.Trainer(model.collect_params(), "sgd", {"learning_rate": 0.05}, kvstore=store)
for step in range(200):
    with mx.autograd.record():
        loss = ((model(features)[:, 0] - targets) ** 2).mean()
    loss.backward()
    trainer.step(store.num_workers)
    trainctl.log({"loss": loss.asscalar()}, step=step)

np.savetxt(Path(os.environ["TRAINCTL_OUTPUT_DIR"], f"weights-{store.rank}.txt"), model.weight.data().asnumpy()[0])
