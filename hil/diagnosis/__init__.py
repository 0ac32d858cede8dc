"""Fault detection and isolation: naming what is wrong with a robot, from its readings and commands alone.

It is a series of checks, called layers: the link, the IMU, the sensors' noise, a fit of the dynamics, the
wiring, and the encoders' offsets. When a layer finds lost commands, an IMU fault or a wiring fault, it
corrects the data for the layers after it. If encoder offsets are found, the fit is repeated with them known.

Read it in this order, which puts the simpler layers first:

1. `cause`: what a diagnosis gives.
2. `diagnosis`: the layers in order.
3. `measurement`: a t test on a quantity that is measured directly, with no model of the body.
4. `sensors`, which runs `link_faults`, `gyro` and `noise`; then `encoder_offsets`. These make such
   measurements, mostly by analytical redundancy: one sensor against another.
5. `hypothesis_tests`: a t test of each fault that an inverse-dynamics fit could show,
   whose threshold also allows for the ranges of a healthy robot's parameters. `isolation` selects among
   those faults, by fitting again with each suspect, and `dynamics` puts its findings into words.
6. `wiring_faults`: reversed and swapped joints, by fitting again with each undone.
7. `sampled_robots`: the error of all these estimates, by Monte Carlo on healthy simulated robots.

The words *kind*, *part*, *window*, *piece* and *segment* are explained in `hil/sysid/__init__.py`. A
*mistake* is a discrete fault, which has no size, such as a reversed joint or a quaternion in the wrong order.
"""
