"""System identification: fitting a robot's parameters to its recorded motion.

Read it in this order:

1. `core/`: the parameter vector, and robust Gauss-Newton under a prior.
2. `inverse_dynamics/`: the quick fit that every verdict uses.
3. `hypotheses`: the size of each possible fault, by generalised least squares.
4. `model_error`: the null model, which says how far those sizes scatter on a healthy robot.
5. `pairing` and `standard_error`: the difference between two runs, and its error.
6. `simulation` and `shooting`: the slower fit by multiple shooting, for `hil identify`.

Words used throughout:

    kind      a quantity of `randomization.QUANTITIES`, such as "friction". A fault's kind is a key of
              `faults.catalogue.KINDS`. `FAULT_BY_PARAMETER` maps one to the other, as "kp" to "motor_gain"
    part      the joint or body that a parameter belongs to
    window    a fraction of a second of motion, which gives one set of residuals. In inverse dynamics it is
              an averaging window, and in shooting one open-loop replay, which `Windows` holds
    piece     about a second of unbroken motion, which holds several overlapping windows
    segment   about an episode. Segments count as independent samples, so their scatter measures error
    df        the degrees of freedom of a Student's t. A `dof` is a mechanical degree of freedom
"""
