"""A corrupt file gives exit status 2 and one line, never a traceback or unbounded memory."""

import copy
import io
import json
import random
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest

from safe_mujoco.cli import main

FIXTURES = Path(__file__).parent / "1"
INVALID_VALUES = [None, "text", -1, 0, 1e300, [], {}, [[1]], {"key": 1}, float("nan")]
MUTATION_COUNT = 40
EVALUATE = ["eval", "run", "--episodes=2"]
RESUME = ["train", "--resume", "run"]
RENDER = ["render", "run/fall.trace", "--out=still.png", "--size=[240, 240]"]
COMMANDS = {
    "run.json": EVALUATE,
    "policy.npz": EVALUATE,
    "metrics.jsonl": EVALUATE,
    "checkpoint.npz": RESUME,
    "fall.trace": RENDER,
}
JSON_MEMBERS = {"policy.npz": "spaces", "checkpoint.npz": "header", "fall.trace": "header"}


def copy_fixtures():
    shutil.rmtree("run", ignore_errors=True)
    shutil.copytree(FIXTURES / "stopped-run", "run")
    shutil.copy(FIXTURES / "fall.trace", "run")


def edit_arrays(path, edit):
    with np.load(path) as arrays:
        edited = edit(dict(arrays))
    with path.open("wb") as file:
        np.savez(file, **edited)


def edit_json_text(name, edit):
    """Apply `edit` to the JSON in a file of the run, or to its first line of JSON."""
    path, member = Path("run", name), JSON_MEMBERS.get(name)
    if member == "header":
        edit_arrays(
            path,
            lambda arrays: (
                arrays
                | {
                    member: np.frombuffer(
                        edit(arrays[member].tobytes().decode()).encode(), np.uint8
                    )
                }
            ),
        )
    elif member:
        edit_arrays(path, lambda arrays: arrays | {member: edit(arrays[member].item())})
    else:
        text = path.read_text()
        path.write_text(edit(text.splitlines()[0] if path.suffix == ".jsonl" else text) + "\n")


def mutate_json(text, generator):
    """Replace one node, chosen by a random descent, with an invalid value."""
    parent, key = (root := [json.loads(text)]), 0
    while isinstance(node := parent[key], dict | list) and node and generator.random() < 0.9:
        parent, key = (
            node,
            generator.choice(list(node if isinstance(node, dict) else range(len(node)))),
        )
    parent[key] = copy.deepcopy(generator.choice(INVALID_VALUES))
    return json.dumps(root[0])


def assert_refused(command, name, capsys):
    assert main(command) == 2
    (message,) = capsys.readouterr().err.splitlines()
    assert name in message


@pytest.mark.parametrize("name", COMMANDS)
def test_mistyped_json_never_raises(name):
    statuses = set()
    for seed in range(MUTATION_COUNT):
        copy_fixtures()
        edit_json_text(name, lambda text, seed=seed: mutate_json(text, random.Random(seed)))
        statuses.add(main(COMMANDS[name]))
    assert 2 in statuses and statuses <= {0, 2, 3}


@pytest.mark.parametrize("name", COMMANDS)
def test_deeply_nested_json_is_refused(name, capsys):
    copy_fixtures()
    edit_json_text(name, lambda _: "[" * 200_000 + "]" * 200_000)
    assert_refused(COMMANDS[name], name, capsys)


@pytest.mark.parametrize("name", JSON_MEMBERS)
@pytest.mark.parametrize("element_count", [2**31, 2**45])
def test_huge_declared_array_is_refused(name, element_count, capsys):
    copy_fixtures()
    header = {"descr": "<f8", "fortran_order": False, "shape": (element_count,)}
    np.lib.format.write_array_header_1_0(buffer := io.BytesIO(), header)
    with zipfile.ZipFile(Path("run", name), "a") as archive:
        archive.writestr("huge.npy", buffer.getvalue())
    assert_refused(COMMANDS[name], name, capsys)


@pytest.mark.parametrize("name", ["policy.npz", "model.mjz"])
def test_zip_bomb_is_refused(name, capsys):
    copy_fixtures()
    with (
        zipfile.ZipFile(Path("run", name), "a", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
        archive.open("zeros", "w") as member,
    ):
        for _ in range(400):
            member.write(bytes(2**20))
    assert_refused(EVALUATE, name, capsys)


@pytest.mark.parametrize("name", JSON_MEMBERS)
def test_truncated_array_never_raises(name):
    with np.load(FIXTURES / ("" if name == "fall.trace" else "stopped-run") / name) as arrays:
        keys = [key for key in arrays if arrays[key].ndim and key != "header"]
    statuses = set()
    for key in keys[:: 1 + len(keys) // 15]:
        copy_fixtures()
        edit_arrays(Path("run", name), lambda arrays, key=key: arrays | {key: arrays[key][:1]})
        statuses.add(main(COMMANDS[name]))
    assert 2 in statuses and statuses <= {0, 2, 3}


@pytest.mark.parametrize("dt", [0, -1, 1e-300, 1e300])
def test_trace_with_invalid_dt_is_refused(dt, capsys):
    copy_fixtures()
    edit_json_text("fall.trace", lambda text: json.dumps(json.loads(text) | {"dt": dt}))
    assert_refused(RENDER, "fall.trace", capsys)


def test_metrics_with_invalid_utf8_are_refused(capsys):
    copy_fixtures()
    Path("run/metrics.jsonl").write_bytes(b"\xff\n")
    assert_refused(EVALUATE, "metrics.jsonl", capsys)


def test_policy_of_other_task_is_refused(capsys):
    copy_fixtures()
    shutil.copy(Path(__file__).parents[2] / "assets/policies/arm-lift.rcpo.npz", "run/policy.npz")
    assert_refused(EVALUATE, "policy.npz", capsys)
