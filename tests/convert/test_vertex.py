import json

import pytest

from tests.support.user import write_files

CONTAINER = {"containerSpec": {"imageUri": "trainer:1", "command": ["train"]}}


def test_each_field_of_a_custom_job_is_carried_over_or_named(convert):
    spec, notes = convert("""
        displayName: train
        labels: {team: vision}
        encryptionSpec: {kmsKeyName: key}
        jobSpec:
          workerPoolSpecs:
          - &pool
            replicaCount: "1"
            machineSpec: {machineType: n1-standard-8, acceleratorType: NVIDIA_TESLA_T4, acceleratorCount: 2}
            diskSpec: {bootDiskType: pd-ssd, bootDiskSizeGb: 200}
            nfsMounts: [{server: 10.0.0.2, path: /share, mountPoint: share}]
            pythonPackageSpec:
              executorImageUri: us-docker.pkg.dev/vertex-ai/training/tf-gpu.2-17.py310:latest
              packageUris: [gs://acme/trainer-0.1.tar.gz]
              pythonModule: trainer.task
              args: [--data=/gcs/acme-data/images, --output_dir, /gcs/acme/exp1, "--name=$(NAME) $$(NAME) $HOME"]
              env: [{name: NAME, value: a}]
          - {<<: *pool, replicaCount: 3}
          - {replicaCount: 2, containerSpec: {imageUri: us-docker.pkg.dev/training/reductionserver:latest}}
          - {}
          scheduling: {timeout: 3600s, strategy: SPOT, disableRetries: true}
          baseOutputDirectory: {outputUriPrefix: gs://acme/out}
          serviceAccount: robot@acme.iam.gserviceaccount.com
          network: projects/1/global/networks/mine
          tensorboard: projects/1/tensorboards/2
          enableWebAccess: true
    """)
    assert spec.pop("run").endswith(
        'RANK="$NODE_RANK"\npython -m trainer.task --data=/gcs/acme-data/images '
        """--output_dir "$TRAINCTL_OUTPUT_DIR"/exp1 '--name=a $(NAME) $HOME'\n"""
    )
    machine = {"gpus": "t4:2", "machine": "n1-standard-8", "cpus": 8, "disk": "200GB", "disk_type": "pd-ssd"}
    assert spec == {
        "name": "train",
        "cloud": "gcp",
        "resources": {"nodes": 4, "spot": True, **machine},
        "container": "us-docker.pkg.dev/vertex-ai/training/tf-gpu.2-17.py310:latest",
        "launcher": "tensorflow",
        "env": {"NAME": "a"},
        "inputs": {
            "share": {"url": "nfs://10.0.0.2/share", "path": "/mnt/nfs/share"},
            "acme-data": {"url": "gs://acme-data", "mount": True, "path": "/gcs/acme-data"},
            "trainer-0.1.tar.gz": {"url": "gs://acme/trainer-0.1.tar.gz"},
        },
        "setup": 'python -m pip install "$TRAINCTL_INPUT_DIR/trainer-0.1.tar.gz"',
        "copy_outputs_to": "gs://acme/out",
        "limits": {"time": "3600s"},
        "labels": {"team": "vision"},
    }
    named = "encryptionSpec reduction disableRetries serviceAccount network tensorboard enableWebAccess /gcs/acme/exp1"
    assert [word for word in named.split() if word not in notes] == []


def test_a_tuning_job_in_snake_case_becomes_a_sweep(convert):
    spec, notes = convert(f"""
        max_trial_count: 20
        parallel_trial_count: 4
        max_failed_trial_count: 3
        trial_job_spec: {{worker_pool_specs: [{json.dumps(CONTAINER)}]}}
        study_spec:
          metrics: [{{metric_id: accuracy, goal: MAXIMIZE}}, {{metric_id: latency, goal: MINIMIZE}}]
          algorithm: RANDOM_SEARCH
          measurement_selection_type: BEST_MEASUREMENT
          observation_noise: LOW
          median_automated_stopping_spec: {{}}
          parameters:
          - {{parameter_id: lr, double_value_spec: {{min_value: 1e-4, max_value: 1}}, scale_type: UNIT_LOG_SCALE}}
          - {{parameter_id: layers, integer_value_spec: {{max_value: "4", default_value: 2}}}}
          - {{parameter_id: batch-size, discrete_value_spec: {{values: [16.0, 32]}}}}
          - parameter_id: optimizer
            categorical_value_spec: {{values: [adam, sgd]}}
            conditional_parameter_specs:
            - parent_categorical_values: {{values: [sgd]}}
              parameter_spec: {{parameter_id: momentum, double_value_spec: {{max_value: 1}}}}
    """)
    assert spec["sweep"].pop("space") == {
        "lr": {"distribution": "log_uniform", "min": 1e-4, "max": 1},
        "layers": {"distribution": "int", "min": 0, "max": 4},
        "batch-size": {"values": [16, 32]},
        "optimizer": {"values": ["adam", "sgd"]},
        "momentum": {"distribution": "uniform", "min": 0, "max": 1},
    }
    search = {"trials": 20, "parallel": 4, "sampler": "random", "pruner": "median", "trial_time": "7d"}
    assert spec["sweep"] == {"metric": "accuracy", "goal": "maximize", "rank_by": "best", **search}
    named = ["maxFailedTrialCount", "latency", "observation_noise", "default_value", "no conditions"]
    assert [word for word in named if word not in notes] == []


@pytest.mark.parametrize(
    ("pools", "cause"),
    [
        ([{"containerSpec": {"imageUri": "a"}}], "has no 'command'"),
        ([CONTAINER, CONTAINER, CONTAINER], "parameter servers"),
        ([CONTAINER, {"containerSpec": {"imageUri": "other", "command": ["a"]}}], "one image and command"),
        ([CONTAINER | {"machineSpec": {"machineType": "cloud-tpu"}}], "no TPUs"),
    ],
)
def test_a_job_that_no_spec_can_express_is_refused(refusal, pools, cause):
    assert cause in refusal(json.dumps({"workerPoolSpecs": pools}))


def test_a_converted_tuning_job_runs_a_trainer_that_was_written_for_vertex(user, launch):
    script = """
        import os, sys, hypertune
        open(os.environ["AIP_MODEL_DIR"] + "words", "w").write(repr(sys.argv[1:]))
        hypertune.HyperTune().report_hyperparameter_tuning_metric("accuracy", float(sys.argv[2].split("=")[1]))
    """
    write_files(user.folder, {"task.py": script})
    container = {"imageUri": "trainer:1", "command": ["python", "task.py"], "args": ["a; $b"]}
    parameter = {"parameterId": "batch-size", "discreteValueSpec": {"values": [16, 32]}}
    job = {
        "maxTrialCount": 2,
        "studySpec": {"metrics": [{"metricId": "accuracy", "goal": "MAXIMIZE"}], "parameters": [parameter]},
        "trialJobSpec": {"workerPoolSpecs": [{"containerSpec": container}]},
    }
    assert launch(json.dumps(job), "--set", "container=")["sweep"]["best"]["value"] == 32
    assert user.download() == {"model/words": b"['a; $b', '--batch-size=32']"}
