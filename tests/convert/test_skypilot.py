import os
import subprocess
from pathlib import Path

import pytest

from tests.support.user import write_files


def test_each_field_is_carried_over_or_named(convert):
    write_files(Path(), {"code/train.py": "", "configs/a.yaml": "", "b.txt": ""})
    spec, notes = convert("""
        name: tune
        workdir: code
        num_nodes: 2
        resources:
          infra: gcp/us-central1/us-central1-a
          accelerators: A100-80GB:8
          accelerator_args: {runtime_version: x}
          cpus: 32+
          memory: 64+
          instance_type: a2-ultragpu-8g
          use_spot: true
          disk_size: 512
          disk_tier: best
          network_tier: standard
          max_hourly_cost: 30
          image_id: docker:team/trainer:1
          ports: [6006]
          labels: {team: vision}
          autostop: 10m
          job_recovery: {strategy: FAILOVER, max_restarts_on_errors: 3, recover_on_exit_codes: [33]}
        envs:
          BUCKET: acme-data
          DEBUG: true
          HF_TOKEN:
          SKYPILOT_DOCKER_SERVER: registry.example.org
          SKYPILOT_DOCKER_USERNAME: robot
          SKYPILOT_DOCKER_PASSWORD: hunter2
        secrets: {WANDB_API_KEY: hunter2}
        volumes: {/scratch: mine}
        file_mounts:
          /data: {source: "gs://${BUCKET}/corpus"}
          /base: {source: "https://acme.blob.core.windows.net/models", mode: COPY}
          ~/sky_workdir/labels: s3://$BUCKET/labels
          /extra: {name: extra, source: [configs, b.txt], mode: COPY, persistent: false}
          /r2: r2://elsewhere
          ~/.netrc: ~/.netrc
          /results: {source: gs://acme-results/tune, mode: MOUNT_CACHED}
        service: {replicas: 2}
        config: {gcp: {vpc_name: mine}}
        run: python train.py --to /results/final --log https://example.org/results $SKYPILOT_CLUSTER_INFO
    """)
    assert spec.pop("run").endswith(
        '--to "$TRAINCTL_OUTPUT_DIR"/final --log https://example.org/results $SKYPILOT_CLUSTER_INFO'
    )
    assert spec.pop("setup").endswith('ln -sn "$TRAINCTL_OUTPUT_DIR" /results')
    machine = {"gpus": "a100-80gb:8", "machine": "a2-ultragpu-8g", "cpus": 32, "memory": "64GB", "disk": "512GB"}
    login = {"username": "robot", "password": "SKYPILOT_DOCKER_PASSWORD"}
    assert spec == {
        "name": "tune",
        "cloud": "gcp",
        "zones": ["us-central1-a"],
        "workdir": "code",
        "resources": {"nodes": 2, "spot": True, "fabric": "none", **machine},
        "failover": {"max_price": 30},
        "container": {"image": "registry.example.org/team/trainer:1", **login},
        "env": {"BUCKET": "acme-data", "DEBUG": "True"},
        "secrets": ["HF_TOKEN", "WANDB_API_KEY"],
        "inputs": {
            "data": {"url": "gs://acme-data/corpus", "path": "/data", "mount": True},
            "base": {"url": "az://acme/models", "path": "/base"},
            "labels": {"url": "s3://acme-data/labels", "path": "labels"},
            "configs": {"url": "configs", "path": "/extra/configs"},
            "b.txt": {"url": "b.txt", "path": "/extra/b.txt"},
        },
        "copy_outputs_to": "gs://acme-results/tune",
        "limits": {"retries": 3},
        "labels": {"team": "vision"},
    }
    named = (
        "accelerator_args disk_tier ports autostop FAILOVER recover_on_exit_codes /scratch /r2 .netrc service config"
    )
    assert [word for word in [*named.split(), "SKYPILOT_CLUSTER_INFO", "read-only"] if word not in notes] == []
    assert "hunter2" not in notes


@pytest.mark.parametrize(
    ("resources", "expected", "note"),
    [
        ("accelerators: {T4: 4}", {"gpus": "t4:4"}, "'--cloud gcp' or '--cloud azure'"),
        ("accelerators: T4:0.5", {"gpus": "t4:1"}, "rounded up"),
        ("accelerators: {L4:2, A10G:2, A100:2, T4:4}", {"gpus": ["l4:2", "a100:2"]}, "not for a10g:2 or t4:4"),
        ("accelerators: A100:3", {"gpus": "a100:4"}, "not for a100:3"),
        ("accelerators: H200:8", {"gpus": "h200:8"}, "add '--cloud azure'"),
        ("cloud: GCP, accelerators: H100", {"gpus": "h100:1", "flex_start": True}, "on demand"),
        ("infra: aws/us-east-1, instance_type: g5.xlarge, accelerators: A10G", {"gpus": "l4:1"}, "aws/us-east-1"),
        ("infra: gcp/europe-west4, cpus: 8, memory: 2x", {"cpus": 8, "memory": "16GB"}, "region: europe-west4"),
        ("accelerators: L4, cpus: 200+, image_id: ami-1", {"gpus": "l4:1"}, "cpus: 200"),
        ("ordered: [{accelerators: V100}, {accelerators: T4}]", {"gpus": ["v100:1", "t4:1"]}, "cloud"),
        ("any_of: [{infra: aws, use_spot: true}, {infra: azure}]", {}, "infra: aws"),
    ],
)
def test_the_machine_is_the_nearest_that_exists(convert, resources, expected, note):
    spec, notes = convert(f"run: a\nresources: {{{resources}}}")
    assert spec["resources"] == expected | {"disk": "256GB"}
    assert note in notes


@pytest.mark.parametrize(
    ("text", "cause"), [("run: a\nresources: {accelerators: tpu-v2-8}", "tpu-v2-8"), ("setup: a", "no 'run'")]
)
def test_a_task_that_no_spec_can_express_is_refused(refusal, text, cause):
    assert cause in refusal(text)


def test_a_path_is_found_beside_the_task_or_named_as_missing(cli):
    write_files(Path(), {"tasks/job.yaml": "run: a\nworkdir: code\nfile_mounts: {/a: gone}", "tasks/code/a.py": ""})
    result = cli("convert", "tasks/job.yaml", "--json").json()
    assert result["spec"]["workdir"] == str(Path("tasks/code").absolute())
    assert any("there is no gone" in note for note in result["notes"])


def test_setup_checks_out_a_repository_and_both_scripts_can_activate_conda(convert, tmp_path):
    profile = 'conda() { [ "$1" != activate ] || export ACTIVE=$2; }'
    files = {
        "conda/bin/conda": f"echo {tmp_path}/conda",
        "conda/etc/profile.d/conda.sh": profile,
        "repo/file": "cloned",
    }
    write_files(tmp_path, files)
    (tmp_path / "conda/bin/conda").chmod(0o755)
    commit = "git init -q && git add . && git -c user.name=a -c user.email=a@b commit -qm a && git tag v1"
    subprocess.run(commit, shell=True, cwd=tmp_path / "repo", check=True)
    spec, _ = convert(f"""
        workdir: {{url: {tmp_path}/repo, ref: v1}}
        setup: echo $ACTIVE; cat file
        run: conda activate train; bash -c 'conda activate inner; echo $ACTIVE'; echo $ACTIVE ~/miniconda3/lib
    """)
    env = os.environ | {"PATH": f"{tmp_path}/conda/bin:{os.environ['PATH']}", "TRAINCTL_SCRATCH_DIR": str(tmp_path)}
    printed = [subprocess.check_output(["bash", "-ec", spec[name]], env=env, text=True) for name in ("setup", "run")]
    assert printed == ["base\ncloned", f"inner\ntrain {tmp_path}/conda/lib\n"]


def test_a_converted_task_finds_what_skypilot_would_give_it(user, launch):
    write_files(user.folder, {"rank.sh": "echo $SKYPILOT_NODE_RANK", "data/words": "hello\n"})
    task = """
        workdir: .
        num_nodes: 2
        envs: {OUT: /artifacts/rank, MASTER_PORT: 1234, TEXT: "$(echo a) 'b'"}
        file_mounts:
          ~/sky_workdir/in: ./data
          /artifacts: {name: my-artifacts}
          /checkpoints: {name: my-checkpoints, mode: MOUNT}
        setup: |
          test -d missing
          if [ $? -ne 0 ]; then echo 'export FROM_SETUP=yes' >> ~/.bashrc; fi
        run: |
          false
          NUM_NODES=other
          lines=$(echo "$SKYPILOT_NODE_IPS" | wc -l)
          cd /
          echo saved > '/checkpoints/state'$SKYPILOT_NODE_RANK
          echo $lines $SKYPILOT_NUM_NODES $SKYPILOT_NUM_GPUS_PER_NODE $FROM_SETUP $MASTER_PORT "$TEXT" \\
            $(bash ~/sky_workdir/rank.sh) $(cat "$HOME/sky_workdir/in/words" $TRAINCTL_CHECKPOINT_DIR/state*) \\
            > "$OUT${SKYPILOT_NODE_RANK}"
    """
    launch(task)
    expected = {f"rank{rank}": f"2 2 0 yes 1234 $(echo a) 'b' {rank} hello saved\n".encode() for rank in (0, 1)}
    assert user.download() == expected
