"""What stands between each command and a real robot's motors. Only some tests make a terminal."""

import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from firmware_bench import arm_spec, with_motors
from real_robot import CTRL_D, ENTER, PORT, at_the_terminal, plugged_in
from small import changed
from toy_bundle import toy_bundle

from deploy.bundle.bundle_file import write_bundle
from deploy.bundle.contract import GuardRule
from deploy.control.arming import GUARDS_CHECK, ZEROS_CHECK
from deploy.control.session import run_on_port
from deploy.recording.reader import read_recording
from firmware_bridge.errors import CheckFailed, InputError, OperatorNeeded
from firmware_bridge.robot.calibration import Calibration, read_calibration
from firmware_bridge.robot.robot_file import read_robot
from firmware_bridge.state import Mode
from sim_train.robots.find import BUILT_IN

SPEC = arm_spec(uncertainty={"delay": (0.0, 0.01)})
FAR = {"a": 1.0}
COMMANDS = {
    "run": ["run", "toy.dgate", "--engine", "cpu"],
    "excite": ["excite", "toy.dgate", "--joint", "a", "--seconds", 1, "--record", "sweep.mcap"],
    "calibrate": ["calibrate", "toy.dgate", "--only", "motors", "--out", "new.toml"],
}


@pytest.fixture
def robot(monkeypatch):
    with plugged_in(SPEC, monkeypatch) as plugged:
        yield plugged


@pytest.fixture
def command(cli, tmp_path, monkeypatch):
    """Runs one of COMMANDS in a folder that has the bundle and the calibration."""
    monkeypatch.chdir(tmp_path)
    write_bundle(toy_bundle(SPEC), Path("toy.dgate"))
    Path("arm.toml").write_text('format = 1\nrobot = "arm"\n')
    return lambda name, *flags: cli(*COMMANDS[name], "--port", PORT, "--calibration", "arm.toml", *flags)


def run(bundle, notify=print, **options):
    return run_on_port(
        bundle, PORT, calibration=Calibration(robot="arm"), engine="cpu", notify=notify, **options
    )


def described(bundle, **changes):
    return replace(bundle, description=bundle.description.model_copy(update=changes))


@pytest.mark.parametrize("name", COMMANDS)
def test_with_no_terminal_a_command_needs_unattended_to_arm_or_clear_a_fault(robot, command, name):
    robot.latch_a_fault()
    refused = command(name)
    assert refused.code == 2 and "--unattended" in refused.err
    assert not robot.was_touched and robot.firmware.mode == Mode.FAULTED
    assert sorted(path.name for path in Path().iterdir()) == ["arm.toml", "toy.dgate"]

    allowed = command(name, "--unattended")
    assert allowed.code == 0 and robot.was_armed
    assert "Clearing a fault" in allowed.err and "no emergency stop" in allowed.err


def test_python_needs_unattended_too_and_takes_no_text_for_it(robot):
    with pytest.raises(InputError, match="unattended=True"):
        run(toy_bundle(SPEC))
    with pytest.raises(InputError, match="True or False"):
        run(toy_bundle(SPEC), unattended="false")
    assert not robot.was_touched


def test_posing_by_hand_cannot_be_unattended(robot, command):
    refused = command("calibrate", "--only", "joints", "--unattended")
    assert refused.code == 2 and "needs a person" in refused.err and not robot.was_touched


def test_an_unattended_calibration_does_not_drop_a_holding_arm(command, monkeypatch):
    spec = arm_spec(safe_state="hold")
    write_bundle(toy_bundle(spec), Path("toy.dgate"))
    with plugged_in(spec, monkeypatch) as robot:
        assert command("run", "--unattended").code == 0
        assert "would drop it" in command("calibrate", "--unattended").err
        assert robot.firmware.mode == Mode.RESTING


def test_a_shadow_run_needs_no_permission_and_clears_no_fault_without_it(robot):
    bundle = toy_bundle(SPEC)
    assert run(bundle, shadow=True, duration=0.1).ticks == 5
    robot.latch_a_fault()
    with pytest.raises(InputError, match=r"clear the robot's fault \(emergency stop"):
        run(bundle, shadow=True, duration=0.1)
    assert not robot.was_touched
    assert run(bundle, shadow=True, duration=0.1, unattended=True).ticks == 5 and not robot.was_armed


def test_a_person_is_asked_before_a_fault_is_cleared(robot, monkeypatch, tmp_path):
    robot.latch_a_fault()
    with at_the_terminal(monkeypatch, CTRL_D) as person, pytest.raises(KeyboardInterrupt):
        run(toy_bundle(SPEC), person)
    assert "emergency stop" in person.questions[0] and not robot.was_touched
    with at_the_terminal(monkeypatch, ENTER, ENTER) as person:
        run(toy_bundle(SPEC), person, record=tmp_path / "run.mcap")
    assert [event.kind for event in read_recording(tmp_path / "run.mcap").events] == ["cleared"]


def test_a_terminal_that_closes_between_episodes_allows_no_more_of_them(robot, monkeypatch):
    ended = []

    def close_after_an_episode(text):
        if not ended:
            person(text)
        if text.startswith("Episode"):
            ended.append(text)
            with Path(os.devnull).open("rb") as nothing:
                os.dup2(nothing.fileno(), person.keyboard)

    with at_the_terminal(monkeypatch, ENTER) as person, pytest.raises(KeyboardInterrupt):
        run(toy_bundle(SPEC), close_after_an_episode, episodes=2)
    assert len(ended) == 1


@pytest.mark.parametrize("name", COMMANDS)
def test_no_command_drives_on_a_guessed_torque_limit_until_it_is_confirmed(robot, command, cli, name):
    write_bundle(toy_bundle(with_motors(SPEC, torque_limit_guessed=True)), Path("toy.dgate"))
    refused = command(name, "--unattended")
    assert refused.code == 2 and "is a guess" in refused.err and not robot.was_touched
    assert cli("inspect", "toy.dgate", "--json").json["guessed_torque_limits"] == dict.fromkeys("abc", 8)

    Path("arm.toml").write_text('robot = "arm"\nconfirmed_torque_limits = { a = 8, b = 8, c = 8 }\n')
    assert command(name, "--unattended").code == 0 and robot.was_armed
    if name == "calibrate":
        assert read_calibration(Path("new.toml")).confirmed_torque_limits == dict.fromkeys("abc", 8)


def test_a_policy_that_often_falls_does_not_arm_a_real_robot(robot, command):
    write_bundle(described(toy_bundle(SPEC), fall_rate=0.9), Path("toy.dgate"))
    refused = command("run", "--unattended")
    assert refused.code == 1 and "90% of its episodes" in refused.err and not robot.was_touched
    assert command("run", "--shadow", "--duration", 0.1).code == 0 and not robot.was_armed
    assert command("run", "--unattended", "--allow-falls").code == 0 and robot.was_armed


def test_the_guards_that_a_robot_lacks_are_named_before_it_is_armed(robot):
    said = []
    robot.firmware.board.readings["guards"] = 1  # an emergency stop alone
    robot.wait()
    run(toy_bundle(SPEC), lambda text: robot.was_armed or said.append(text), unattended=True)
    (line,) = (text for text in said if GUARDS_CHECK in text)
    assert "no chip watchdog" in line and "no overload limit" in line and "will fall" in line
    assert "emergency stop" not in line and "speed limit" not in line


def test_with_nobody_there_a_long_move_is_refused_unless_its_length_is_allowed(robot):
    bundle = toy_bundle(SPEC, starts=[FAR])
    for max_move in (None, 0.9):
        with pytest.raises(CheckFailed, match=r"joint 'a' reads 0\.000, which is 1\.00 from its start"):
            run(bundle, unattended=True, max_move=max_move)
    assert not robot.was_touched
    assert run(toy_bundle(SPEC, starts=[{"a": 0.4}]), unattended=True).ticks == 10
    assert run(bundle, unattended=True, max_move=1.1).ticks == 10


@pytest.mark.parametrize("size", [0, -1, "nan", "inf"])
def test_a_length_of_move_must_be_one(robot, command, size):
    assert "--max-move is in rad or m" in command("run", "--unattended", "--max-move", size).err


def test_excite_makes_no_long_move_to_home_with_nobody_there(robot, command):
    robot.sensors["joint_pos"][2] = -1.5
    refused = command("excite", "--unattended")
    assert refused.code == 1 and "joint 'b' reads -1.500" in refused.err and not robot.was_touched
    assert command("excite", "--unattended", "--max-move", 2).code == 0


def test_a_reading_that_jumps_between_unattended_episodes_ends_the_run(robot):
    def lose_a_zero(text):
        if text.startswith("Episode 1"):
            robot.sensors["joint_pos"][0] = 1.5

    with pytest.raises(OperatorNeeded, match=r"joint 'a' reads 1\.500"):
        run(toy_bundle(SPEC), lose_a_zero, unattended=True, episodes=2)


def test_a_board_that_has_just_restarted_makes_no_long_move_with_nobody_there(monkeypatch):
    with plugged_in(SPEC, monkeypatch, just_booted=True) as robot:
        with pytest.raises(CheckFailed, match="may have lost their zero"):
            run(toy_bundle(SPEC, starts=[FAR]), unattended=True, max_move=2)
        assert not robot.was_touched
        (check,) = (
            check for check in run(toy_bundle(SPEC), unattended=True).checks if check.name == ZEROS_CHECK
        )
    assert check.status == "skipped" and "The joints read a = 0.000" in check.detail


def test_a_long_move_is_a_question_of_its_own_asked_once_for_a_pose(robot, monkeypatch):
    bundle = toy_bundle(SPEC, starts=[FAR], offset=1.0)
    with at_the_terminal(monkeypatch, ENTER, b"no\n", CTRL_D) as person, pytest.raises(KeyboardInterrupt):
        run(bundle, person)
    assert "joint 'a' reads 0.000" in person.questions[1] and not robot.was_armed
    with at_the_terminal(monkeypatch, ENTER, ENTER, ENTER) as person:
        assert run(bundle, person, episodes=2).ticks == 20
    assert ["is long" in question for question in person.questions] == [False, True, False]


def test_a_robot_that_is_moved_during_the_question_is_asked_about_again(robot, monkeypatch):
    def move_and_agree():
        robot.sensors["joint_pos"][0] = -1.0
        return ENTER

    with (
        at_the_terminal(monkeypatch, ENTER, move_and_agree, CTRL_D) as person,
        pytest.raises(KeyboardInterrupt),
    ):
        run(toy_bundle(SPEC, starts=[FAR]), person)
    assert "2.00 from its start" in person.questions[2] and not robot.was_armed


@pytest.mark.parametrize(
    ("exploring_floor", "end", "floor"),
    [(None, "guard", 0.5), (0.07, "guard", 0.07), (0.01, "timeout", 0.01)],
)
def test_the_guard_stays_on_while_exploring(robot, tmp_path, exploring_floor, end, floor):
    rule = GuardRule(floor=0.5, ticks=3, exploring_floor=exploring_floor)  # the toy's bound is the time
    bundle = changed(toy_bundle(SPEC, std=0.01), "monitor", guard=rule)
    summary = run(bundle, unattended=True, explore=True)
    assert summary.episodes[0].end == end
    assert any(check.detail.startswith(f"threshold {floor},") for check in summary.checks)


def test_an_arm_whose_file_names_no_safe_state_holds_itself_up_after_a_run(tmp_path, monkeypatch):
    (tmp_path / "arm.toml").write_text((BUILT_IN / "arm.toml").read_text().replace('safe_state = "hold"', ""))
    spec = read_robot(tmp_path / "arm.toml")
    with plugged_in(spec, monkeypatch) as robot:
        robot.move = lambda torque: None
        homes = np.array([joint.home for joint in spec.joints.values()])
        run(toy_bundle(spec, offset=homes), unattended=True)
        robot.sensors["joint_pos"][1] -= 0.1  # the shoulder sags
        robot.wait()
        assert robot.torque[1] == pytest.approx(0.1 * spec.actuators["shoulder"].kp, rel=0.01)


@pytest.mark.parametrize("victim", ["toy.dgate", "arm.toml", "notes.txt"])
@pytest.mark.parametrize(
    ("name", "flag"), [("run", "--record"), ("excite", "--record"), ("calibrate", "--out")]
)
def test_an_output_replaces_no_input_and_no_file_of_the_users(robot, command, name, flag, victim):
    Path("notes.txt").write_text("mine")
    before = Path(victim).read_bytes()
    assert command(name, "--unattended", "--overwrite", flag, victim).code == 2
    assert Path(victim).read_bytes() == before and not robot.was_touched


def test_a_recording_cut_by_a_full_disk_exits_2_with_its_summary(robot, command):
    cut = command("run", "--unattended", "--record", "/dev/full", "--overwrite", "--json")
    assert cut.code == 2 and "No space left" in cut.json["recording_error"] and cut.json["ticks"] == 10
