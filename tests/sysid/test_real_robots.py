"""The gate and the fit on public logs of real robots."""

import numpy as np
import pytest
from small import EXAMPLES

from deploy.recording.reader import read_recording
from hil.data.logs.convert import import_logs
from hil.data.motion_runs import read_recorded_motion
from hil.data.windows import cut_windows
from hil.gate import judge
from hil.identify.held_out import HeldOut
from hil.identify.identification import identify
from hil.identify.results import write_fit
from sim_train.robots.load import load_robot
from sim_train.world.scene import Scene

PENDUBOT = EXAMPLES / "pendubot/robot.toml"
SO101 = EXAMPLES / "so101/robot.toml"


def imported(example, files, out):
    robot, log_map = load_robot(EXAMPLES / example / "robot.toml"), EXAMPLES / example / "map.toml"
    return [each.recording for each in import_logs(sorted(files), robot, log_map, out)]


@pytest.fixture(scope="module")
def swing_ups(public_data, tmp_path_factory):
    files = (public_data / "dfki-double-pendulum/mcpilco_pendubot").glob("run0*.csv")
    return imported("pendubot", files, tmp_path_factory.mktemp("pendubot"))


def test_the_pendubots_published_file_drifts_and_its_fitted_one_passes(swing_ups, tmp_path):
    fit = identify(load_robot(PENDUBOT), swing_ups[:4], held_out=swing_ups[4:5], window=0.25)
    assert 0.025 <= fit.parameters["delay"].value <= 0.040
    assert fit.error_after <= fit.error_before / 2
    write_fit(fit, tmp_path / "fitted.toml")
    assert judge(tmp_path / "fitted.toml", swing_ups[5:]).verdict == "pass"
    assert judge(PENDUBOT, swing_ups[5:]).verdict == "drift"


def test_the_pendubots_later_runs_pass_against_its_earlier_ones_until_a_motor_weakens(public_data, tmp_path):
    files = sorted((public_data / "dfki-double-pendulum/sac_lqr_pendubot").glob("run*.npz"))
    for file in files[5:]:
        columns = dict(np.load(file))
        np.savez(tmp_path / file.name, **columns | {"tau_con1": columns["tau_con1"] / 0.7})
    runs, weak = (
        imported("pendubot", files, tmp_path / "real"),
        imported("pendubot", tmp_path.glob("*.npz"), tmp_path),
    )
    assert judge(PENDUBOT, runs[5:], baseline=runs[:5]).verdict == "pass"
    (cause,) = judge(PENDUBOT, weak, baseline=runs[:5]).causes
    assert (cause.kind, cause.joint, cause.size) == (
        "motor_strength",
        "shoulder",
        pytest.approx(0.7, abs=0.07),
    )


def test_the_xl330s_real_change_of_gain_is_named(public_data, tmp_path):
    before, after = (
        imported("xl330", public_data.glob(f"bam-xl330-pendulum/kp{gain}_*.npz"), tmp_path)
        for gain in (400, 200)
    )
    cause = judge(EXAMPLES / "xl330/robot.toml", after, baseline=before).causes[0]
    assert (cause.kind, cause.size) == ("motor_gain", pytest.approx(0.5, rel=0.25))


def test_a_fault_that_removes_a_large_residual_is_named_though_two_logs_say_little_of_its_size(
    public_data, tmp_path
):
    files = sorted(public_data.glob("bam-xl330-pendulum/kp400_*.npz"))
    for file in files[:2]:
        columns = dict(np.load(file))
        shifted = {name: columns[name] + 0.2 for name in ("position", "goal_position")}
        np.savez(tmp_path / file.name, **columns | shifted)
    approved = imported("xl330", files[2:], tmp_path / "approved")
    new = imported("xl330", tmp_path.glob("*.npz"), tmp_path / "new")
    (cause,) = judge(EXAMPLES / "xl330/robot.toml", new, baseline=approved).causes
    assert (cause.kind, cause.size) == ("encoder_offset", pytest.approx(0.2, rel=0.25))
    assert cause.evidence.startswith("Without it")


def test_the_so101s_example_reads_its_logs(public_data, tmp_path):
    (path,) = imported("so101", [public_data / "sage-so101/hold_under_gravity.npz"], tmp_path)
    (episode,) = read_recording(path).episodes
    sag = np.median(episode.sensors["joint_pos"][:-1] - episode.command, axis=0)
    assert sag[2] == pytest.approx(0.074, abs=0.01) and episode.command[0, 5] == pytest.approx(
        0.5 * 2.35 - 0.17, abs=0.01
    )


def test_an_so101_passes_against_an_approved_run_of_other_motions(public_data, tmp_path):
    """Only the approved run has steps, which saturate the servos, and so set the strength that it fits."""
    approved, new = (
        imported("so101", [public_data / f"sage-so101/{name}.npz" for name in names], tmp_path)
        for names in (
            ["backlash_detection", "friction_gravity", "hold_under_gravity", "prbs_excitation"],
            ["chirp_sweep", "pick_place", "random_waypoints", "step_response"],
        )
    )
    assert judge(SO101, new, baseline=approved).verdict == "pass"


def test_an_so101_that_repeats_its_motions_shows_a_low_gain(public_data, tmp_path):
    files = sorted(public_data.glob("sage-so101/*.npz"))
    for file in files:
        columns = dict(np.load(file))
        half = len(columns["time"]) // 2
        first = {name: values[:half] for name, values in columns.items()}
        second = {name: values[half:] for name, values in columns.items()}
        ticks = np.arange(len(second["time"]))
        error = second["command"][:, 2] - np.interp(ticks + 0.5, ticks, second["position"][:, 2])
        second["command"][:, 2] += error * (1 / 0.7 - 1)
        np.savez(tmp_path / f"approved-{file.name}", **first)
        np.savez(tmp_path / f"new-{file.name}", **second)
    approved, new = (
        imported("so101", tmp_path.glob(f"{run}-*.npz"), tmp_path) for run in ("approved", "new")
    )
    (cause,) = judge(SO101, new, baseline=approved).causes
    assert cause.kind in ("motor_gain", "motor_strength")
    assert (cause.joint, cause.size) == ("elbow_flex", pytest.approx(0.7, abs=0.075))


def replay_error(recording, **changes):
    """Over 0.25 s, of the SO-101's example file with these keys changed on every servo."""
    robot = load_robot(SO101)
    servos = {name: servo.model_copy(update=changes) for name, servo in robot.spec.actuators.items()}
    # A fit to these logs finds next to no delay or armature. The file's would pass for a ramp.
    joints = {name: joint.model_copy(update={"armature": 0.005}) for name, joint in robot.spec.joints.items()}
    prompt = robot.spec.uncertainty.model_copy(update={"delay": (0.0, 0.0)})
    spec = robot.spec.model_copy(update={"actuators": servos, "joints": joints, "uncertainty": prompt})
    scene = Scene(robot=spec, mjcf=robot.mjcf)
    episodes = read_recorded_motion(robot.spec, [recording]).episodes
    windows = cut_windows(episodes, robot.spec, 0.25, 200, longest_delay=0.04)
    replayed = HeldOut.of(windows, scene, scene)
    return replayed.error(replayed.after)


def test_the_sts3215_ramps_along_a_real_sine_and_leaps_at_a_real_step(public_data, tmp_path):
    logs = [public_data / f"sage-so101/{name}.npz" for name in ("chirp_sweep", "prbs_excitation")]
    sine, steps = imported("so101", logs, tmp_path)
    assert replay_error(sine) < 0.8 * replay_error(sine, acceleration_limit=None)
    assert replay_error(steps) < 1.2 * replay_error(steps, acceleration_limit=None)


def test_a_reversed_elbow_is_named_among_other_motions_of_the_real_so101(public_data, tmp_path):
    files = sorted(public_data.glob("sage-so101/*.npz"))
    for file in files[1::2]:
        columns = dict(np.load(file))
        for name in ("position", "command"):
            columns[name][:, 2] *= -1
        np.savez(tmp_path / file.name, **columns)
    approved = imported("so101", files[::2], tmp_path / "approved")
    reversed_runs = imported("so101", tmp_path.glob("*.npz"), tmp_path / "new")
    cause = judge(SO101, reversed_runs, baseline=approved).causes[0]
    assert (cause.kind, cause.joint) == ("joint_sign", "elbow_flex")
