"""The tutorial from Python: python steps.py FOLDER [KEY=VALUE]..."""

import sys
from pathlib import Path

import driftgate

out, settings = Path(sys.argv[1]), sys.argv[2:]
robot = driftgate.import_robot(Path(__file__).with_name("desk_arm.urdf"), out / "robot.toml").robot
driftgate.new_task("reach", out / "robot.toml", out / "reach.toml")
driftgate.train(driftgate.load_task(out / "reach.toml", settings), out / "run")
print(
    "Success in PyBullet:",
    driftgate.evaluate(driftgate.open_policy(out / "run"), 10, physics="pybullet").success_rate,
)

driftgate.export(out / "run", out / "policy.dgate")
weak = driftgate.Station("pybullet", faults=[driftgate.parse_fault("motor_strength:shoulder=0.5")])
result = driftgate.run_gate(driftgate.read_bundle(out / "policy.dgate"), weak, out / "weak")
print(result.verdict, [cause.headline for cause in result.causes])

fit = driftgate.identify(robot, [out / "weak/rig.mcap"])
driftgate.write_fit(fit, out / "fitted.toml")
print(f"Held-out error: {fit.error_before:.2g} before, {fit.error_after:.2g} after")
