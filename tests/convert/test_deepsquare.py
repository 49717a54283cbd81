import pytest


def test_each_field_is_carried_over_or_named(convert):
    spec, notes = convert("""
        enableLogging: true
        resources: {tasks: 4, cpusPerTask: 8, memPerCpu: 2048, gpus: 4}
        env: [{key: EPOCHS, value: "3"}]
        input: {http: {url: "https://example.org/data.tar.gz"}}
        inputMode: 493
        output:
          s3:
            region: eu-west-1
            bucketUrl: s3://results
            path: /exp1
            accessKeyId: hunter1
            secretAccessKey: hunter2
            endpointUrl: https://s3.example.org
            deleteSync: true
        continuousOutputSync: true
        virtualNetworks: [{name: mine}]
        steps:
        - run: {command: df}
        - run:
            command: train /deepsquare/output
            workDir: /app
            mpi: pmix_v4
            network: slirp4netns
            mapUid: 0
            resources: {tasks: 4, gpusPerTask: 1, cpusPerTask: 2}
            container: {image: team/trainer:1, registry: ghcr.io, username: robot, password: hunter2, x11: true}
    """)
    assert spec["resources"] == {"gpus": "l4:4", "cpus": 32, "memory": "64GB"}
    assert spec["container"] == {
        "image": "ghcr.io/team/trainer:1",
        "username": "robot",
        "password": "REGISTRY_PASSWORD",
    }
    assert spec["inputs"] == {"input": {"url": "https://example.org/data.tar.gz", "extract": True}}
    assert spec["copy_outputs_to"] == {
        "url": "s3://results/exp1",
        "endpoint": "https://s3.example.org",
        "region": "eu-west-1",
        "secrets": ["OUTPUT_ACCESS_KEY_ID", "OUTPUT_SECRET_ACCESS_KEY"],
    }
    assert (spec["env"]["EPOCHS"], spec["env"]["MEM"], spec["setup"][:12]) == ("3", "65536", "chmod -R 755")
    assert "mpirun -n 4 /bin/sh -c 'train \"$STORAGE_PATH\"/output'" in spec["run"]
    named = ["deleteSync", "virtualNetworks", "slirp4netns", "mapUid", "x11", "steps[0].run: it ran on the host"]
    assert [word for word in named if word not in notes] == []
    assert "hunter" not in f"{spec} {notes}"


@pytest.mark.parametrize(
    ("steps", "cause"),
    [
        ("[{use: {source: example.org/module}}]", "cannot fetch modules"),
        ("[{run: {command: a, container: {image: a}}}, {run: {command: a, container: {image: b}}}]", "one container"),
        ("[{run: {command: a, shell: ENTRYPOINT}}]", "entry point"),
        ("[]", "no step"),
    ],
)
def test_a_workflow_that_no_spec_can_express_is_refused(refusal, steps, cause):
    assert cause in refusal(f"resources: {{tasks: 1}}\nsteps: {steps}")


def test_a_converted_workflow_runs_its_steps_in_order_and_stops_at_one_that_fails(user, launch):
    workflow = """
        resources: {tasks: 2, cpusPerTask: 1, memPerCpu: 1024, gpus: 0}
        steps:
        - name: it's shared
          run: {command: 'false; echo "SHARED=a $NTASKS" >> "$DEEPSQUARE_ENV"'}
        - launch: {steps: [{run: {command: sleep 1000}}]}
        - launch: {handleName: early, steps: [{run: {command: sleep 0.1; echo early > note}}]}
        - dependsOn: [early]
          run:
            command: echo $SHARED $OWN $(cat "$STORAGE_PATH/note") > output/task$SLURM_PROCID
            env: [{key: OWN, value: "'$b'"}]
            resources: {tasks: 2}
        - for: {parallel: true, range: {begin: 1, end: 3, increment: 2}, steps: [{run: {command: touch output/$index}}]}
        - for:
            items: [x y, z]
            steps: [{if: '$item != z', run: {command: 'touch "$DEEPSQUARE_OUTPUT/$item"'}}]
        - steps: [{run: {command: exit 3}}, {run: {command: touch output/skipped}}]
          catch: [{run: {command: touch output/caught$DEEPSQUARE_ERROR_CODE}}]
        - run: {command: exit 7, resources: {tasks: 2}}
          finally: [{run: {command: touch output/finally}}]
        - run: {command: touch output/skipped}
    """
    assert launch(workflow, code=1)["exit_code"] == 7
    empty = dict.fromkeys(["1", "3", "x y", "caught3", "finally"], b"")
    assert user.download() == empty | dict.fromkeys(["task0", "task1"], b"a 2 '$b' early\n")
