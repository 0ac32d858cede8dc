"""System identification by inverse dynamics, also called the equation-error method.

Along the recorded positions q, the equations of motion should balance:

    residual = M(q) q'' + c(q, q') + damping q' + friction sign(q') - motor torque - J(q)^T contact forces

A prime on q is a time derivative. In other modules, a prime on a matrix is a transpose.

Each term is averaged under short Hann windows, since q'' is too noisy at one instant. The contact forces are
unknowns of each window, and are marginalised out. Gauss-Newton with Student's t weights then minimises the
residual over the parameters. Nothing is simulated, so a fit is quick and cannot diverge from the recording.

Read it in this order:

1. `trajectory`: the recording, resampled on the simulator's steps and cut into windows.
2. `rigid_body`, `joint_forces` and `contact_forces`: the terms above. `wrenches` serves the first.
3. `equations`: their sum, and its Jacobian.
4. `noise` and `fit`: the weights, and the fit itself. `misfit` sums up what a fit leaves.
5. `excitation`: which motors a motion says nothing of.
"""
