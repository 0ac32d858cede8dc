import base64
import os
import re
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pytest
import torch
from small import SAMPLES

from deploy.bundle import read_bundle
from deploy.recording import read_recording
from firmware_bridge.errors import InputError
from hil.compare import compare
from hil.faults import parse_fault
from hil.gate import run_gate
from hil.record import record_on_rig
from hil.replay import replay
from hil.report.page import write_report
from sim_train.env import Env
from sim_train.plant import Plant
from sim_train.starts import ScriptedStarts
from sim_train.subject import Subject
from sim_train.trace import keeping, run_episodes


@pytest.fixture(scope="module")
def bundle(bundle_path):
    return read_bundle(bundle_path)


@pytest.fixture(scope="module")
def healthy(bundle, tmp_path_factory):
    out = tmp_path_factory.mktemp("healthy")
    return run_gate(bundle, "pybullet", out, episodes=3), out


def test_a_healthy_rig_passes_and_its_recording_gives_the_same_verdict(bundle, healthy):
    comparison, out = healthy
    assert (comparison.verdict, comparison.success_rate, comparison.baseline_robots) == ("pass", 1.0, 200)
    assert compare(bundle, [out / "rig.mcap"]).as_json() == comparison.as_json()
    assert comparison.realness[0].physics == "simulated: pybullet"


@pytest.mark.parametrize("fault", ["delay=0.08", "motor_strength=0.5", "sensor_noise=4"])
def test_each_fault_is_drift(bundle, tmp_path, fault):
    comparison = run_gate(bundle, "pybullet", tmp_path, episodes=3, faults=[parse_fault(fault)])
    assert (comparison.verdict, comparison.exit_code) == ("drift", 1)
    expected = ("delay", pytest.approx(0.08)) if fault.startswith("delay") else ("unexplained", None)
    assert (comparison.causes[0].kind, comparison.causes[0].size) == expected


def test_the_rig_and_the_training_simulator_are_the_same_robot(bundle, tmp_path):
    """With no noise, the modelled link and firmware give what the real ones give."""
    record_on_rig(bundle, "mujoco", tmp_path / "r.mcap", episodes=1, faults=[parse_fault("sensor_noise=0")])
    subject = Subject.of_bundle(bundle)
    plant = Plant(subject.scene.for_rig())
    plant.parameters["sensor_noise"].zero_()
    env = Env(plant, subject.scorer, ScriptedStarts(plant.scene, bundle.script.take(1)), redraw=False)
    simulated = run_episodes(env, subject.policy, bundle.contract, keeping("joint_pos")).rows["joint_pos"]
    recorded = torch.tensor(read_recording(tmp_path / "r.mcap").episodes[0].sensors["joint_pos"])
    assert recorded[:75].std(0).min() > 0.1
    torch.testing.assert_close(recorded[:75], simulated[:75, 0], atol=0.005, rtol=0)


def test_an_exploring_rig_gets_its_own_baseline_and_its_probabilities_recompute(bundle, tmp_path):
    comparison = run_gate(bundle, "mujoco", tmp_path, episodes=2, explore=True)
    assert comparison.verdict == "pass" and "simulated for these" in comparison.notes[0]
    episodes, subject = read_recording(tmp_path / "rig.mcap").episodes, Subject.of_bundle(bundle)
    trace = replay(episodes, [500, 500], bundle.contract, subject.policy, subject.monitoring()[0])
    assert np.std(episodes[0].log_prob) > 0.3 and trace.rows["log_ratio"][:-1].abs().max() < 1e-2


def test_too_little_data_is_no_pass(bundle, tmp_path):
    comparison = run_gate(bundle, "mujoco", tmp_path, episodes=1)
    assert (comparison.verdict, comparison.exit_code) == ("inconclusive", 4)
    assert "10 s more" in comparison.summary


def test_a_recording_given_twice_counts_once(bundle, healthy, tmp_path):
    copy = shutil.copy(healthy[1] / "rig.mcap", tmp_path / "copy.mcap")
    assert compare(bundle, [healthy[1] / "rig.mcap", copy]).episodes == 3


def test_a_cut_off_recording_is_judged_on_what_it_holds(bundle, healthy, tmp_path):
    whole = (healthy[1] / "rig.mcap").read_bytes()
    (tmp_path / "cut.mcap").write_bytes(whole[: len(whole) * 85 // 100])
    comparison = compare(bundle, [tmp_path / "cut.mcap"])
    assert comparison.verdict in ("pass", "inconclusive") and "stops early" in comparison.notes[0]


def test_a_rig_that_cannot_arm_is_a_rig_fault_both_times(bundle, tmp_path):
    assert run_gate(bundle, "mujoco", tmp_path, faults=[parse_fault("delay=0.5")]).exit_code == 3
    assert compare(bundle, [tmp_path / "rig.mcap"]).verdict == "rig_fault"
    assert "Rig fault" in (tmp_path / "report.html").read_text()


def test_another_robots_recording_is_refused_by_name(bundle):
    with pytest.raises(InputError, match="recording of 'arm', and the bundle is for 'cartpole'"):
        compare(bundle, [SAMPLES / "recording-format-1.mcap"])


def test_the_report_is_offline_and_keeps_names_as_text(healthy, tmp_path):
    name = "<script>alert(1)</script> $\\bad{"
    findings = {
        key: replace(each, statistic=replace(each.statistic, unit=name))
        for key, each in healthy[0].findings.items()
    }
    write_report({name: replace(healthy[0], task=name, findings=findings)}, tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert "<script" not in page and "&lt;script&gt;" in page
    sources = re.findall(r'(?:src|href)="([^"]*)"', page)
    assert len(sources) == len(findings) and all(source.startswith("data:") for source in sources)
    assert all(b"<script" not in base64.b64decode(source.partition(",")[2]) for source in sources)


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on PATH")
def test_a_browser_shows_the_verdict_first(healthy, tmp_path):
    flags = ["--headless", "--disable-gpu", "--no-first-run", "--disable-background-networking"]
    flags += ["--disable-component-update", "--disable-sync", f"--user-data-dir={tmp_path}"]
    flags += ["--no-sandbox"] * (os.geteuid() == 0)
    command = ["chromium", *flags, "--dump-dom", (healthy[1] / "report.html").as_uri()]
    page = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout
    places = [page.index(text) for text in (healthy[0].summary, "Simulated and rig losses", "What was real")]
    assert places == sorted(places)
