"""The gate and the fit on public logs of real robots."""

import numpy as np
import pytest
from small import EXAMPLES

from deploy.recording import read_recording
from hil.data.logs.convert import import_logs
from hil.gate import judge
from hil.sysid.identify.identification import identify
from hil.sysid.identify.results import write_fit
from sim_train.robot_file import load_robot

PENDUBOT = EXAMPLES / "pendubot/robot.toml"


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


def test_the_so101s_example_reads_its_logs(public_data, tmp_path):
    (path,) = imported("so101", [public_data / "sage-so101/hold_under_gravity.npz"], tmp_path)
    (episode,) = read_recording(path).episodes
    sag = np.median(episode.sensors["joint_pos"][:-1] - episode.command, axis=0)
    assert sag[2] == pytest.approx(0.074, abs=0.01) and episode.command[0, 5] == pytest.approx(
        0.5 * 2.35 - 0.17, abs=0.01
    )
