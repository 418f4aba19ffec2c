"""The examples, commands, links and signatures in the documentation."""

import inspect
import re
import shlex
from pathlib import Path

import pytest

import safe_mujoco as sm
from safe_mujoco.algorithms.settings import BUILT_IN_SETTINGS
from safe_mujoco.cli.parser import parse_command
from safe_mujoco.config.task_file import load_config
from safe_mujoco.config.train_settings import TrainSettings

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def read_code_blocks(page, language="python"):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


@pytest.mark.parametrize("page", ["costs.md", "suites.md", "tasks.md", "videos.md"])
def test_python_examples_run(page):
    namespace = {}
    exec("\n".join(read_code_blocks(f"docs/{page}")), namespace)
    env = namespace["env"]
    env.reset()
    assert "costs" in env.step(env.action_space.sample())[4]


@pytest.mark.parametrize(
    "page", ["README.md", "docs/runs.md", "docs/experiments.md", "docs/extending.md"]
)
def test_training_examples_run_when_shortened(page, monkeypatch):
    def load_short_config(task, overrides):
        train = {"worlds": 4, "updates": 1, "episodes": 2, "device": "cpu"} | overrides["train"]
        return load_config(task, {**overrides, "train": train, "task": {"episode_steps": 5}})

    for module in ("launch", "experiments"):
        monkeypatch.setattr(f"safe_mujoco.training.{module}.load_config", load_short_config)
    namespace = {"__name__": "__main__"}
    exec("\n".join(read_code_blocks(page)), namespace)
    assert namespace["run"].report.episodes == 2


def test_documented_commands_parse():
    text = "".join(page.read_text() for page in PAGES)
    commands = re.findall(r"^safe-mujoco ([^#>\n]*)", text, re.MULTILINE)
    assert len(commands) > 20
    for command in commands:
        assert parse_command(shlex.split(command))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    for file, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / (file or page.name)
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text).replace(" ", "-") for text in headings]


def test_api_reference_has_every_public_name_and_parameter():
    text = (ROOT / "docs/api.md").read_text()
    assert set(re.findall(r"`sm\.(\w+)", text)) == set(sm.__all__)
    for name, arguments in re.findall(r"`sm\.(\w+)\(([^`]*[^.])\)`", text):
        documented = [each.partition("=")[0].strip("* ") for each in arguments.split(",")]
        assert list(filter(None, documented)) == list(
            inspect.signature(getattr(sm, name)).parameters
        )


def test_training_page_lists_every_setting():
    text = (ROOT / "docs/training.md").read_text()
    for settings_class in (TrainSettings, *BUILT_IN_SETTINGS.values()):
        assert [name for name in settings_class.model_fields if f"`{name}`" not in text] == []


@pytest.mark.parametrize(("index", "update_count"), [(0, 60), (1, 1)], ids=["task", "scene"])
def test_documented_task_class_trains(index, update_count, monkeypatch):
    code = [each for each in read_code_blocks("docs/extending.md") if "sm.Task" in each][index]
    table = read_code_blocks("docs/extending.md", "toml")[index]
    Path(f"my_tasks{index}.py").write_text(code)
    table = table.replace("my_tasks", f"my_tasks{index}")
    Path("task.toml").write_text(table.replace("[task]", "[task]\nepisode_steps = 50"))
    Path("arm.xml").write_bytes((ROOT / "assets/arm.xml").read_bytes())
    monkeypatch.syspath_prepend(Path.cwd())
    options = {"worlds": 64, "updates": update_count, "episodes": 10, "device": "cpu"}
    run = sm.train("task.toml", agent="ppo", **options)
    if index == 0:
        assert run.report.metrics["success"] == 1
    else:
        assert run.config.env_factory.build_model().geom("obstacle").size[0] == 0.1


def test_tutorial_shows_example_task_file():
    (table,) = read_code_blocks("docs/tutorial.md", "toml")
    assert table == (ROOT / "examples/three-joint-reach.toml").read_text()


@pytest.mark.parametrize("path", sorted(ROOT.glob("examples/*.toml")), ids=lambda path: path.name)
def test_example_task_file_has_budgets(path):
    assert all(cost.budget for cost in load_config(path).env_factory.costs.values())
