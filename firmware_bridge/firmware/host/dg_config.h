/* The host's build takes any robot that a robot file can describe. */
#define DG_MAX_JOINTS 64
#define DG_MAX_SENSOR_VALUES 64
