"""What runs on the robot: bundle, inference engine, control loop, safety layer and recorder."""
