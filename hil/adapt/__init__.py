"""Fine-tuning a policy on a rig."""
