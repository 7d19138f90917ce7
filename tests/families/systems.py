"""Small simulated rigs, as their sensors show them."""

import numpy as np
from scipy.spatial.transform import Rotation


def wrap(angles):
    return (angles + np.pi) % (2 * np.pi) - np.pi


def held(generator, steps, size, hold=10):
    return generator.uniform(-1, 1, (steps // hold, size)).repeat(hold, axis=0)


class PanTilt:
    """Commands act two steps late, speeds are hidden, the pan wraps, and gravity pulls the tilt."""

    NOISE = 0.003

    def __init__(self, seed):
        self.generator = np.random.default_rng(seed)
        self.angles = np.array([self.generator.uniform(-np.pi, np.pi), 0.0])
        self.speeds, self.queue = np.zeros(2), [np.zeros(2)] * 2

    def read(self):
        """Pan, tilt, and the quaternion of both, whose sign is at the sensor's whim."""
        pan, tilt = self.angles + self.generator.normal(0, self.NOISE, 2)
        turn = Rotation.from_euler("ZY", [pan, tilt]).as_quat() * self.generator.choice([-1, 1])
        return np.array([wrap(pan), tilt, *turn])

    def step(self, command):
        self.queue.append(command)
        torque = np.tanh(2 * self.queue.pop(0)) * [8, 7] - [0, 8 * np.sin(self.angles[1])]
        self.speeds += 0.04 * (torque - 3 * self.speeds)
        self.angles += 0.04 * self.speeds
        return self.read()

    @classmethod
    def log(cls, seed, steps=300):
        rig = cls(seed)
        commands = held(rig.generator, steps, 2, hold=5)
        return np.array([rig.read(), *map(rig.step, commands)]), commands


def rover(seed, steps=300):
    """x and y on a flat floor, and a slide that runs into its end stops."""
    generator = np.random.default_rng(seed)
    commands, states = held(generator, steps, 3), [np.append(generator.uniform(-1, 1, 2), 0)]
    for command in commands:
        states.append(states[-1] + 0.02 * command)
        states[-1][2] = states[-1][2].clip(-0.6, 0.6)
    return states + generator.normal(0, 1e-4, (steps + 1, 3)), commands
