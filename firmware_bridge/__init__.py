"""The robot's spec, the wire protocol, the serial link and the C firmware."""
